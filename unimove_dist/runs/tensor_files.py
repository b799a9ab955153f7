"""Fragments in safetensors files, keyed `parameter@offset`. Any rank can read any range of any parameter."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import safetensors
import safetensors.numpy
import torch

from unimove_dist.parallel.fragments import Fragment
from unimove_dist.runs.files import DamagedError, sync


def write_fragments(path: Path, fragments: Iterable[Fragment], kind: str) -> None:
    arrays = {f"{part.name}@{part.offset}": part.tensors[kind].cpu().numpy() for part in fragments if part.is_owner}
    try:
        safetensors.numpy.save_file(arrays, path)
    except safetensors.SafetensorError as error:
        raise OSError(f"{path}: {error}") from None
    sync(path)


def read_fragments(paths: Iterable[Path], fragments: Iterable[Fragment], kind: str) -> None:
    """Fill each fragment from the stored pieces that overlap it. Nothing else is read."""
    with ExitStack() as files:
        stored = defaultdict(list)
        for path in paths:
            file = files.enter_context(safetensors.safe_open(path, "pt"))
            for key in file.keys():  # noqa: SIM118 (it is not iterable)
                name, _, offset = key.rpartition("@")
                stored[name].append((int(offset), file.get_slice(key)))
        for fragment in fragments:
            target, filled = fragment.tensors[kind], 0
            for offset, piece in stored[fragment.name]:
                start = max(offset, fragment.offset)
                end = min(offset + piece.get_shape()[0], fragment.offset + len(target))
                if start < end:
                    with torch.no_grad():
                        target[start - fragment.offset : end - fragment.offset] = piece[start - offset : end - offset]
                    filled += end - start
            if filled != len(target):
                raise DamagedError(f"The checkpoint's {kind} do not cover {fragment.name}. Was run.json edited?")
