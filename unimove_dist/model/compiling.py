"""`torch.compile`, for training steps so large that they repay the half minute it takes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, cast

import torch

_IS_ON = ContextVar("compiled_steps", default=False)


@contextmanager
def compiled_steps(is_on: bool) -> Iterator[None]:
    """Inside it, each `compilable` function runs compiled."""
    token = _IS_ON.set(is_on)
    try:
        yield
    finally:
        _IS_ON.reset(token)


def compilable[Function: Callable[..., Any]](function: Function) -> Function:
    """For a chain of elementwise steps without parameters."""

    @wraps(function)
    def choose(*arguments: Any) -> Any:
        return (_compiled(function) if _IS_ON.get() else function)(*arguments)

    return cast(Function, choose)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    torch.compiler.config.force_disable_caches = True  # they are pickles
    warnings.filterwarnings("ignore", module=r"torch\._(dynamo|inductor)\.")
    return torch.compile(function, dynamic=True)  # no new kernel for each batch's sizes
