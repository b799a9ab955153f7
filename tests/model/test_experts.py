import pytest
import torch
from torch.nn import functional as F

from unimove_dist.model.experts import Experts, run_grouped


@pytest.mark.parametrize("counts", [[3, 0, 9, 4], [0, 0, 0, 5]], ids=str)
@pytest.mark.parametrize("grouped", [False, True])
def test_both_expert_kernels_match_autograd_on_each_expert(counts, grouped):
    generator = torch.Generator().manual_seed(0)
    experts = Experts(8, range(4))
    weights = [torch.nn.init.normal_(parameter, generator=generator) for parameter in experts.parameters()]
    rows = torch.randn(sum(counts), 8, generator=generator).requires_grad_()
    ours = run_grouped(rows, torch.tensor(counts), *weights) if grouped else experts(rows, torch.tensor(counts))
    plain = torch.cat(
        [
            F.linear(F.gelu(F.linear(part, up, up_bias), approximate="tanh"), down, down_bias)
            for part, up, up_bias, down, down_bias in zip(rows.split(counts), *weights, strict=True)
        ]
    )
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(result.square().mean(), [rows, *weights]) for result in (ours, plain))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
