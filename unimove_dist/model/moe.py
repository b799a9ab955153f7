"""The mixture of experts: noisy top-k gating (the paper's equations 9 to 12), with no token dropped."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unimove_dist.model.experts import Experts
from unimove_dist.model.kernels import compute_dtype, gelu, without_autocast
from unimove_dist.model.products import Linear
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
        with without_autocast(hidden):  # rounded logits would tie
            logits, noise_scale = F.linear(hidden.float(), self.router.weight.float()).chunk(2, dim=1)
        if noise is not None:
            logits = logits + noise * F.softplus(noise_scale)
        top_logits, chosen = logits.topk(self.top_k)
        sorted_experts, order = chosen.flatten().sort(stable=True)
        bounds = torch.searchsorted(sorted_experts, torch.arange(logits.shape[1] + 1, device=hidden.device))
        places = invert(order).view_as(chosen)
        rows = take_rows(hidden.to(compute_dtype(hidden)), order // self.top_k, places)
        results = self.exchange(rows, bounds.diff(), self.experts)
        return mix_rows(results, top_logits.softmax(1), places, order), logits.softmax(1).sum(0), chosen


class FeedForward(nn.Module):
    """The paper's ablation: one dense expert and no router."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up, self.down = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, hidden: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        output = self.down(gelu(self.up(hidden)))
        return output, hidden.new_zeros(1, dtype=torch.float32), hidden.new_zeros((len(hidden), 1), dtype=torch.long)
