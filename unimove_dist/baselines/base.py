"""What the baselines share: one city's location ids, and an output over them."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unimove_dist.config import Config
from unimove_dist.data.city import City
from unimove_dist.model.inputs import CitySpan, Inputs
from unimove_dist.model.interface import Forecast, Model
from unimove_dist.model.logits import CityLogits

_EMBEDDING_DEVIATION = 0.1
_STAYING_PACE = 300  # lets one number cross its range at a network's learning rate
_CARRIERS = ("qkv.weight", "out.weight", "project.weight", "earlier.weight", "weight_ih_l0")
_QUIET = ("from_graph.weight", "fuse.weight", "fuse.bias")  # these add to an embedding, and would drown it


@dataclass(frozen=True)
class Output:
    scores: CityLogits | Tensor  # in factors, or as logits [Q, N]
    side_loss: Tensor | None = None


class Baseline(Model):
    def __init__(self, config: Config, city: City) -> None:
        super().__init__(config.model)
        self.width, self.num_locations = config.model.width, len(city.locations)
        self.num_candidates = city.locations.num_candidates
        self.staying_bias = nn.Parameter(torch.zeros(1))

    @abstractmethod
    def predict(self, inputs: Inputs, dropout: float) -> Output: ...

    def forward(self, inputs: Inputs, feature_dropout: float = 0, recompute: bool = False) -> BaselineForecast:
        output = self.predict(inputs, feature_dropout)
        output = replace(output, scores=_with_staying(output.scores, self.staying_bias.float() * _STAYING_PACE, inputs))
        no_experts = inputs.visit.new_zeros(self.config.layers, inputs.num_tokens, 1)
        return BaselineForecast(inputs, no_experts.sum(1).float(), list(no_experts), output)

    def initialise(self, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            for module in self.modules():
                if isinstance(module, nn.Embedding):
                    nn.init.normal_(module.weight, std=_EMBEDDING_DEVIATION)
                elif isinstance(module, nn.Linear | nn.LayerNorm | nn.RNNBase):
                    module.reset_parameters()
        with torch.no_grad():
            # These maps start near the identity, so that a model can repeat a place before it has learned anything.
            for name, weight in self.named_parameters():
                if name.endswith(_CARRIERS):
                    # The third block holds attention's values, and a recurrent net's new content.
                    first_row = 2 * self.width if name.endswith(("qkv.weight", "weight_ih_l0")) else 0
                    block = weight[first_row : first_row + self.width, -self.width :]
                    block.mul_(0.1).diagonal().add_(0.5)
                elif name.endswith(_QUIET):
                    weight.mul_(0.05)


def _with_staying(scores: CityLogits | Tensor, bias: Tensor, inputs: Inputs) -> CityLogits | Tensor:
    """Adds `bias` to the current location. Where repeats are merged it is never next, and embeddings rank it first."""
    here, count = inputs.row[inputs.visit[inputs.scored], None], int(inputs.atlas.num_candidates[0])
    here, is_candidate = here.clamp(max=count - 1), (here < count).float()
    if isinstance(scores, Tensor):
        return scores.scatter_add(1, here, is_candidate * bias)

    def planes(rows: slice) -> list[Tensor]:
        stays = is_candidate.new_zeros(len(here[rows]), count).scatter_(1, here[rows], is_candidate[rows])
        return [*(scores.planes(rows) if scores.planes else []), stays]

    others = [] if scores.plane_weights is None else [scores.plane_weights]
    return replace(scores, plane_weights=torch.cat([*others, bias.expand(len(here), 1)], 1), planes=planes)


@dataclass(frozen=True)
class BaselineForecast(Forecast):
    output: Output

    def location_loss(self, span: CitySpan) -> Tensor:
        scores, target = self.output.scores, self.inputs.target
        if isinstance(scores, CityLogits):
            return scores.cross_entropy(target)
        return F.cross_entropy(scores.float(), target, ignore_index=-1, reduction="sum")

    def side_loss(self) -> Tensor:
        return self.expert_probability.new_zeros(()) if self.output.side_loss is None else self.output.side_loss

    def location_embeddings(self, city: int) -> Tensor:
        return self.expert_probability.new_empty(self.inputs.atlas.num_candidates[city], 0)

    def log_probabilities(self, span: CitySpan, keys: Tensor) -> Iterator[tuple[slice, Tensor]]:
        scores = self.output.scores
        if isinstance(scores, CityLogits):
            yield from scores.chunks()
        else:
            yield slice(None), scores.float().log_softmax(1)
