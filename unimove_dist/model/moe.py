"""The mixture of experts: noisy top-k gating (the paper's equations 9 to 12), with no token dropped."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unimove_dist.model.compiling import compilable, fix_widths
from unimove_dist.model.experts import Experts
from unimove_dist.model.kernels import compute_dtype, gelu
from unimove_dist.model.products import Linear, linear_in_fp32
from unimove_dist.model.reorder import invert, mix_rows, take_rows


class LocalExchange(nn.Module):
    """Takes rows to their experts and brings the results back. Here, all experts are in this process."""

    def __init__(self, num_experts: int) -> None:
        super().__init__()
        self.held = range(num_experts)

    def forward(self, rows: Tensor, counts: Tensor, experts: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return experts(rows, counts)


MakeExchange = Callable[[int], LocalExchange]


class MixtureOfExperts(nn.Module):
    def __init__(self, width: int, num_experts: int, top_k: int, make_exchange: MakeExchange) -> None:
        super().__init__()
        self.top_k = top_k
        self.router = nn.Linear(width, 2 * num_experts, bias=False)  # the gate, then the noise's scale
        self.exchange = make_exchange(num_experts)
        self.experts = Experts(width, self.exchange.held)

    def forward(self, hidden: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the output, each expert's probability summed over tokens, and each token's experts."""
        scores = linear_in_fp32(hidden, self.router.weight)  # rounded logits would tie
        gates, probability, chosen = _route(scores, noise, self.top_k)
        sorted_experts, order = chosen.flatten().sort(stable=True)
        bounds = torch.searchsorted(sorted_experts, torch.arange(len(probability) + 1, device=hidden.device))
        places = invert(order).view_as(chosen)
        rows = take_rows(hidden.to(compute_dtype(hidden)), order // self.top_k, places)
        results = self.exchange(rows, bounds.diff(), self.experts)
        return mix_rows(results, gates, places, order), probability, chosen


@compilable
def _route(scores: Tensor, noise: Tensor | None, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    fix_widths(scores)
    logits, noise_scale = scores.chunk(2, dim=1)
    if noise is not None:
        logits = logits + noise * F.softplus(noise_scale)
    top_logits, chosen = logits.topk(top_k)
    return top_logits.softmax(1), logits.softmax(1).sum(0), chosen


class FeedForward(nn.Module):
    """The paper's ablation: one dense expert and no router."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up, self.down = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, hidden: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        output = self.down(gelu(self.up(hidden)))
        return output, hidden.new_zeros(1, dtype=torch.float32), hidden.new_zeros((len(hidden), 1), dtype=torch.long)
