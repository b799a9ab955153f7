"""Matrix products. torch gives fp32 ones on a CPU to MKL, which takes twice as long as oneDNN on AMD's cores."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unimove_dist.model.kernels import compute_dtype, gelu

_FEWEST_ROWS = 64  # oneDNN compiles a kernel for each shape, which a small product does not repay
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_HAS_BF16 = _HAS_ONEDNN and torch.cpu._is_avx512_bf16_supported()


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None, then_gelu: bool = False) -> Tensor:
    # In bf16 torch uses oneDNN too, but first copies the bias into the result and then reads it back.
    if _suits_onednn(values, weight, torch.bfloat16 if bias is not None and _HAS_BF16 else None):
        return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "gelu" if then_gelu else "none", [], "tanh")
    result = F.linear(values, weight, bias)
    return gelu(result) if then_gelu else result


def multiply_into(out: Tensor, left: Tensor, right: Tensor, bias: Tensor | None = None) -> None:
    if _suits_onednn(left, right):
        out.copy_(linear(left, right.T, bias))
    elif bias is None:
        torch.mm(left, right, out=out)
    else:
        torch.addmm(bias, left, right, out=out)


def _suits_onednn(values: Tensor, weight: Tensor, also_in: torch.dtype | None = None) -> bool:
    """Its operator has no gradient."""
    return (
        _HAS_ONEDNN
        and values.is_cpu
        and not torch.is_grad_enabled()
        and compute_dtype(values) == values.dtype == weight.dtype in (torch.float32, also_in)
        and values.numel() >= _FEWEST_ROWS * values.shape[-1] > 0
        and weight.numel() > 0
    )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
