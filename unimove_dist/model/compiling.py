"""`torch.compile`, for training steps so large that they repay the half minute it takes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, cast

import torch
from torch import Tensor

_is_on = False  # for all threads, since a GPU's backward pass has its own


@contextmanager
def compiled_steps(is_on: bool) -> Iterator[None]:
    """Inside it, each `compilable` function runs compiled."""
    global _is_on
    was_on, _is_on = _is_on, is_on
    try:
        yield
    finally:
        _is_on = was_on


def compilable[Function: Callable[..., Any]](function: Function) -> Function:
    """For a chain of elementwise steps. It takes tensors and never a module, so one graph serves every layer."""

    @wraps(function)
    def choose(*arguments: Any) -> Any:
        return (_compiled(function) if _is_on and not torch.compiler.is_compiling() else function)(*arguments)

    return cast(Function, choose)


def fix_widths(*tensors: Tensor) -> None:
    """Tells the compiler that only the number of rows varies, so that it can use wide loads."""
    if torch.compiler.is_compiling():
        for tensor in tensors:
            for axis in range(1, tensor.dim()):
                torch._dynamo.mark_static(tensor, axis)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    torch.compiler.config.force_disable_caches = True  # they are pickles
    warnings.filterwarnings("ignore", module=r"torch\._(dynamo|inductor)\.")
    return torch.compile(function, dynamic=True)  # no new kernel for each batch's sizes
