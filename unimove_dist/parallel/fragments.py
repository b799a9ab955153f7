"""Pieces of parameters, addressed in a way that no layout changes."""

from dataclasses import dataclass

from torch import Tensor

MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Fragment:
    """Flat fp32 views of a rank's own memory, so that writing to them changes its state."""

    name: str
    offset: int  # into the whole parameter, all experts joined, flattened
    tensors: dict[str, Tensor]  # "weights", and each of MOMENTS
    is_owner: bool = True  # of the ranks that hold this piece, the one that saves it
