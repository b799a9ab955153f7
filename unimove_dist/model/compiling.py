"""`torch.compile`, for training steps so large that they repay the half minute it takes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_is_on = False  # for the whole process, since a GPU's backward pass has a thread of its own


@contextmanager
def compiled_steps(is_on: bool) -> Iterator[None]:
    """Inside it, each `compilable` function runs compiled."""
    global _is_on
    _is_on = is_on
    try:
        yield
    finally:
        _is_on = False


def compilable(function: Function) -> Function:
    @wraps(function)
    def choose(*arguments: Any) -> Any:
        return (_compiled(function) if not torch.compiler.is_compiling() and _is_on else function)(*arguments)

    return cast(Function, choose)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    from torch._functorch import config as backward
    from torch.fx.experimental import _config as shapes

    torch.compiler.config.force_disable_caches = True  # they are pickles
    # A rank that gave up compiling would yield its gradients in another order than the others do.
    torch._dynamo.config.recompile_limit, torch._dynamo.config.fail_on_recompile_limit_hit = 64, True
    # Neither sizes that happen to be equal nor a larger batch should need new kernels.
    shapes.use_duck_shape = False
    backward.backward_pass_autocast = "off"  # as in the engine
    warnings.filterwarnings("ignore", module=r"torch\._(dynamo|inductor)\.")
    return torch.compile(function, dynamic=True, options={"triton.mix_order_reduction": False})
