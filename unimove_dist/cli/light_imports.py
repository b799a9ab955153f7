"""Sparing the commands that only write shards the import of torch: 2 seconds and 0.6 GB."""

import importlib
import sys


def import_webdataset_without_torch() -> None:
    """It imports torch if it can, for its loaders alone. Those then stay stubs, so this is for a command's process."""
    if "torch" in sys.modules:
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("webdataset")
    finally:
        del sys.modules["torch"]
