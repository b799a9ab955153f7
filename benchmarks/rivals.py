"""The rivals' training loops. They get our stream, prefetch, threads and allocator, so only the training differs.

plain: the paper's recipe in fp32, padded to 144, with a loop over experts and no engine.
stock: DeepSpeed's own MoE layer with no dropped tokens, even routing and fused AdamW, padded to the batch's longest.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.plain_model import IGNORED, PAPER_LENGTH, CityTable, PlainUniMove, mlp, pad
from unimove_dist.config import Config, load_config, parse_settings
from unimove_dist.data.city import open_cities
from unimove_dist.data.stream import TrainingStream
from unimove_dist.model.transfer import to_device
from unimove_dist.parallel.deepspeed_file import EngineSetup, read_deepspeed_file
from unimove_dist.parallel.world import World, best_precision, join_world
from unimove_dist.training.prefetch import prefetch

Step = Callable[[Tensor, Tensor, Tensor], None]


def plain_step(config: Config, city: CityTable, world: World) -> Step:
    model = PlainUniMove(config.model, city.pois.shape[1] // 2).to(world.device)
    adam = torch.optim.AdamW(model.parameters(), config.train.learning_rate, config.train.betas)

    def step(location: Tensor, slot: Tensor, target: Tensor) -> None:
        F.cross_entropy(model(city, location, slot).flatten(0, 1), target.flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        adam.step()
        adam.zero_grad()

    return step


def stock_step(config: Config, city: CityTable, world: World, deepspeed_file: Path) -> Step:
    from deepspeed.moe.layer import MoE
    from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer

    from unimove_dist.parallel.engine import start_deepspeed

    @cache
    def noise(dtype: torch.dtype) -> Tensor:
        return 30 * torch.randn(
            config.train.batch_size * PAPER_LENGTH, config.model.width, dtype=dtype, device=world.device
        )

    class StockMixture(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            width, experts, top_k = config.model.width, config.model.experts, config.model.top_k
            options = {"k": top_k, "drop_tokens": False, "top2_2nd_expert_sampling": False}
            self.moe = MoE(width, mlp(width, 4 * width), experts, config.parallel.experts, **options)
            # The layer pads every expert to the busiest, and a fresh router sends it twice its share. Noise on the
            # gate's input spreads the tokens evenly, which is the best that long training could do for its speed.
            self.moe.deepspeed_moe.gate.register_forward_pre_hook(
                lambda _, inputs: (inputs[0] + noise(inputs[0].dtype)[: len(inputs[0])], *inputs[1:])
            )

        def forward(self, hidden: Tensor) -> Tensor:
            output, self.imbalance, _ = self.moe(hidden)
            return output

    model = PlainUniMove(config.model, city.pois.shape[1] // 2, lambda _: StockMixture())
    groups = split_params_into_different_moe_groups_for_optimizer({"name": "all", "params": list(model.parameters())})
    adam = torch.optim.AdamW(groups, config.train.learning_rate, config.train.betas, fused=True)
    file = read_deepspeed_file(deepspeed_file)
    setup = EngineSetup(file, file.precision(best_precision(world)), world.size, config.parallel.experts)
    engine = start_deepspeed(model, adam, setup.for_deepspeed())

    def step(location: Tensor, slot: Tensor, target: Tensor) -> None:
        is_real = target != IGNORED
        loss = F.cross_entropy(engine(city, location, slot, is_real).float(), target[is_real])
        engine.backward(loss + 0.01 * sum(block.mixture.imbalance for block in model.blocks))
        engine.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rival", choices=["plain", "stock"], required=True)
    for option in ("--data", "--config", "--local_rank"):
        parser.add_argument(option)
    for option in ("--out", "--deepspeed_config"):
        parser.add_argument(option, type=Path)
    parser.add_argument("settings", nargs="*")
    args = parser.parse_args()
    config = load_config(args.config).updated(parse_settings(args.settings))
    with join_world(3600) as world:
        torch.manual_seed(0)
        (city,) = open_cities(args.data, config.data.cities)
        stream = TrainingStream([city], config.data, config.train.batch_size, config.train.seed, with_counted=False)
        table = CityTable.of(city.locations, world.device)
        step = (
            plain_step(config, table, world)
            if args.rival == "plain"
            else stock_step(config, table, world, args.deepspeed_config)
        )

        def read(done: int) -> list[Tensor]:
            padded = pad(stream.read(done, world.rank, world.size), PAPER_LENGTH if args.rival == "plain" else None)
            return [to_device(column.numpy(), world.device) for column in padded]

        lines = []
        for done, batch in enumerate(prefetch(read, range(config.train.steps)), 1):
            step(*batch)
            if done % config.train.log_every == 0 or done == config.train.steps:
                world.sum(torch.zeros(1, device=world.device))  # waits for the device and the other ranks
                lines.append(json.dumps({"step": done, "time": time.time()}))
        if world.is_main:
            args.out.mkdir(parents=True)
            (args.out / "metrics.jsonl").write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    main()
