import numpy as np
import pytest
import torch
from torch.nn import functional as F

from unimove_dist.model.attention import Packing


@pytest.mark.parametrize("width", [8, 40, 128])
@pytest.mark.parametrize("lengths", [[1], [64, 0, 64], [5, 33, 1, 1, 200, 31, 2], [2047, 3]], ids=str)
def test_the_kernel_matches_each_trajectorys_own_attention(lengths, width):
    torch.manual_seed(0)
    qkv = (2 * torch.randn(sum(lengths), 3, 3, width, device="cuda")).bfloat16().requires_grad_()
    ours = Packing(np.array(lengths), qkv.device).attend(qkv, None)
    assert "unimove" in ours.grad_fn.name()
    parts = (part.permute(1, 2, 0, 3) for part in qkv.double().split(lengths) if len(part))
    plain = torch.cat([F.scaled_dot_product_attention(*part, is_causal=True).transpose(0, 1) for part in parts])
    weights = torch.randn_like(ours)
    found, expected = ([mixed, *torch.autograd.grad((mixed * weights).sum(), qkv)] for mixed in (ours, plain))
    for first, second in zip(found, expected, strict=True):
        assert (first - second).norm() < 0.02 * second.norm()
