"""A folder that all ranks write to, and that is known to be the same one on all."""

import shutil
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unimove_dist.errors import UserError
from unimove_dist.parallel.world import World

DRAFT_PREFIX = ".draft-"


@contextmanager
def shared_scratch(world: World, parent: Path) -> Iterator[Path]:
    """Hidden, and removed at the end unless it was renamed."""
    folder = parent / f"{DRAFT_PREFIX}{world.gather(uuid.uuid4().hex)[0]}"
    try:
        with world.together():
            if world.is_main:
                folder.mkdir(parents=True)
        with world.together():
            # Making the parent first, since NFS may still remember it as missing.
            parent.mkdir(parents=True, exist_ok=True)
            if not folder.is_dir():
                raise UserError(
                    f"Rank {world.rank} on {socket.gethostname()} cannot see what rank 0 wrote in {parent}. "
                    "Use a file system that all nodes share."
                )
        yield folder
    finally:
        if world.is_main:
            shutil.rmtree(folder, ignore_errors=True)
