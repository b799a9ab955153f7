"""Which arithmetic the hardware and the precision allow."""

import os
import shutil
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

ALIGNMENT = 8  # a GPU's fast products need sizes that are multiples of this
_GELU_SLOPE = torch.tensor((8 / torch.pi) ** 0.5)
_GELU_CUBIC = 0.044715 * (8 / torch.pi) ** 0.5


@cache
def has_triton(device: torch.device) -> bool:
    """Triton needs a GPU that it knows, and builds its launchers with a C compiler and Python's headers."""
    return (
        is_recent_gpu(device)
        and os.environ.get("TORCHDYNAMO_DISABLE") != "1"
        and find_spec("triton") is not None
        and any(map(shutil.which, ("gcc", "clang")))
        and Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").is_file()
    )


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """What a matrix product of this tensor runs in, autocast included."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def without_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)


def gelu_kind(tensor: Tensor) -> str:
    """The model's GELU is the tanh form. On a CPU the exact form is three times faster, and they differ by less than
    0.0005, which is below the rounding of bf16."""
    return "none" if tensor.dtype == torch.bfloat16 and not tensor.is_cuda else "tanh"


def gelu(tensor: Tensor) -> Tensor:
    if tensor.is_cpu and tensor.dtype == torch.float32 and not torch.is_grad_enabled():
        # The same function as a sigmoid, which a CPU computes several times faster than tanh.
        return torch.addcmul(_GELU_SLOPE, tensor, tensor, value=_GELU_CUBIC).mul_(tensor).sigmoid_().mul_(tensor)
    return torch.nn.functional.gelu(tensor, approximate=gelu_kind(tensor))


def has_fused_kernels(tensor: Tensor) -> bool:
    """Grouped products and variable-length attention need bf16 on an Ampere or later GPU, and aligned rows."""
    return tensor.dtype == torch.bfloat16 and tensor.shape[-1] % ALIGNMENT == 0 and is_recent_gpu(tensor.device)


@cache
def is_recent_gpu(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def with_aligned_rows(matrix: Tensor) -> Tensor:
    """Padded with rows of zeros."""
    return torch.nn.functional.pad(matrix, (0, 0, 0, -len(matrix) % (2 * ALIGNMENT)))


def chunk_rows(row_size: int, device: torch.device, cpu_elements: int) -> int:
    """How many rows to work on at once: enough to fill a GPU, or few enough for a CPU's cache."""
    return max(cpu_elements * (64 if device.type == "cuda" else 1) // max(row_size, 1), 1)
