"""A block as a WebDataset sample of plain arrays."""

import io
from typing import Any

import numpy as np
from webdataset import tariterators

from unimove_dist.data.timelines import Timelines

MEMBER_TYPES = {"location": "<i4", "minute": "<i4", "flags": "u1", "user_offsets": "<i4", "trajectories": "<i4"}


def encode_block(key: str, block: Timelines) -> dict[str, Any]:
    sample: dict[str, Any] = {"__key__": key}
    for name, dtype in MEMBER_TYPES.items():
        member = io.BytesIO()
        np.save(member, np.ascontiguousarray(getattr(block, name), dtype))
        sample[f"{name}.npy"] = member.getvalue()
    return sample


def decode_block(data: bytes) -> Timelines:
    # Not `WebDataset(url).decode()`: that would expand URLs, run `pipe:` commands and unpickle.
    members = tariterators.tar_file_expander([{"url": "", "stream": io.BytesIO(data)}])
    (sample,) = tariterators.group_by_keys(members)
    return Timelines(**{name: np.load(io.BytesIO(sample[f"{name}.npy"]), allow_pickle=False) for name in MEMBER_TYPES})
