"""A run's model, whole and in fp32, without DeepSpeed."""

from pathlib import Path

from unimove_dist.model.unimove import UniMove
from unimove_dist.parallel.fragments import Fragment
from unimove_dist.parallel.world import World
from unimove_dist.runs.checkpoints import Checkpoints
from unimove_dist.runs.record import RunRecord


def load_model(run: Path, record: RunRecord, world: World, best: bool = True) -> tuple[UniMove, int]:
    """Returns the model and the step that its weights are from."""
    model = UniMove(record.config.model, len(record.categories))
    fragments = [Fragment(name, 0, {"weights": value.detach().view(-1)}) for name, value in model.named_parameters()]
    progress = Checkpoints(run, world).load_weights(fragments, best)
    return model.to(world.device).eval(), progress.step
