"""The user's DeepSpeed file. Each key is honoured or refused by name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from unimove_dist.config import Config, Section, Settings
from unimove_dist.errors import UserError, describe_invalid

Auto = Literal["auto"]
Precision = Literal["fp32", "bf16", "fp16"]

_NO_CLIPPING = 1e30  # at 0, DeepSpeed would not compute the norm, which is logged and reveals a bad step
_ELSEWHERE = {
    "scheduler": "set train.warmup and train.final_rate",
    "activation_checkpointing": "set train.activation_checkpointing=true",
    "tensorboard": "TensorBoard logs are always written to RUN/tensorboard",
    "data_types": 'to accumulate gradients in fp32, use "torch_autocast"',
}


class _Bf16(Section):
    enabled: bool | Auto = False


class _Fp16(Section):
    enabled: bool | Auto = False
    loss_scale: NonNegativeFloat = 0
    initial_scale_power: NonNegativeInt = 16
    loss_scale_window: PositiveInt = 1000
    hysteresis: PositiveInt = 2
    min_loss_scale: PositiveFloat = 1


class _Autocast(Section):
    enabled: bool = False
    dtype: str = "bfloat16"
    lower_precision_safe_modules: tuple[()] = ()


class _Offload(Section):
    device: str = "none"
    pin_memory: bool = False


class _Zero(Section):
    stage: Literal[0, 1, 2, 3] = 0
    reduce_bucket_size: PositiveInt | Auto = "auto"
    allgather_bucket_size: Annotated[int, Field(gt=0, multiple_of=2)] | Auto = "auto"
    overlap_comm: bool | None = None
    # DeepSpeed's expert gradients need these two, and they are its defaults.
    contiguous_gradients: Literal[True] = True
    reduce_scatter: Literal[True] = True
    allgather_partitions: bool = True
    stage3_prefetch_bucket_size: NonNegativeInt | Auto = "auto"
    stage3_param_persistence_threshold: NonNegativeInt | Auto = "auto"
    stage3_max_live_parameters: NonNegativeInt | Auto = "auto"
    stage3_max_reuse_distance: NonNegativeInt | Auto = "auto"
    offload_optimizer: _Offload = _Offload()
    offload_param: _Offload = _Offload()


class _AdamSettings(Section):
    lr: PositiveFloat | Auto = "auto"
    betas: tuple[float, float] | Auto = "auto"
    eps: PositiveFloat | Auto = "auto"
    weight_decay: NonNegativeFloat | Auto = "auto"


class _Optimizer(Section):
    type: Literal["AdamW", "adamw", "Adam", "adam"] = "AdamW"  # DeepSpeed's Adam decouples weight decay too
    params: _AdamSettings = _AdamSettings()


class DeepSpeedFile(Section):
    zero_optimization: _Zero = _Zero()
    bf16: _Bf16 = _Bf16()
    fp16: _Fp16 = _Fp16()
    torch_autocast: _Autocast = _Autocast()
    gradient_clipping: NonNegativeFloat | Auto = "auto"
    gradient_accumulation_steps: PositiveInt | Auto = "auto"
    train_batch_size: PositiveInt | Auto = "auto"
    train_micro_batch_size_per_gpu: PositiveInt | Auto = "auto"
    optimizer: _Optimizer = _Optimizer()
    steps_per_print: PositiveInt | Auto = "auto"
    wall_clock_breakdown: bool = False

    @property
    def clipping(self) -> float:
        return 1.0 if self.gradient_clipping == "auto" else self.gradient_clipping

    def accumulation(self, ranks: int) -> int:
        total, micro, steps = (
            self.train_batch_size,
            self.train_micro_batch_size_per_gpu,
            self.gradient_accumulation_steps,
        )
        if total == "auto" or micro == "auto":
            return 1 if steps == "auto" else steps
        steps = max(total // (micro * ranks), 1) if steps == "auto" else steps
        if total != micro * steps * ranks:
            raise UserError(
                f"train_batch_size ({total}) must be train_micro_batch_size_per_gpu ({micro}) times "
                f"gradient_accumulation_steps ({steps}) times the ranks ({ranks})."
            )
        return steps

    def merge_into(self, settings: Settings, ranks: int) -> Settings:
        """The command line's settings, with those that this file states in DeepSpeed's words."""
        adam, micro = self.optimizer.params, self.train_micro_batch_size_per_gpu
        stated = [
            ("train_batch_size", "train.batch_size", self.train_batch_size),
            ("optimizer.params.lr", "train.learning_rate", adam.lr),
            ("optimizer.params.betas", "train.betas", adam.betas),
            ("optimizer.params.eps", "train.epsilon", adam.eps),
            ("optimizer.params.weight_decay", "train.weight_decay", adam.weight_decay),
            ("steps_per_print", "train.log_every", self.steps_per_print),
        ]
        if micro != "auto":
            stated.append(
                ("train_micro_batch_size_per_gpu", "train.batch_size", micro * self.accumulation(ranks) * ranks)
            )
        merged, typed = dict(settings), Config().updated({k: v for k, v in settings.items() if k.startswith("train.")})
        for theirs, ours, value in stated:
            if value == "auto":
                continue
            if ours in settings and typed.settings()[ours] != value:
                raise UserError(
                    f"The DeepSpeed file's {theirs} makes {ours} {value}, but the command line says {settings[ours]}. "
                    'Drop one of them, or write "auto" in the file.'
                )
            merged[ours] = value
        return merged

    def precision(self, automatic: Precision) -> Precision:
        """`automatic` is what "auto" stands for."""
        chosen: dict[str, Precision] = {}
        if self.bf16.enabled is True:
            chosen["bf16"] = "bf16"
        if self.fp16.enabled is True:
            chosen["fp16"] = "fp16"
        if self.torch_autocast.enabled:
            chosen["torch_autocast"] = "bf16"
        if len(chosen) > 1:
            raise UserError(f"The DeepSpeed file enables {' and '.join(chosen)}. Keep one.")
        return next(iter(chosen.values()), automatic if "auto" in (self.bf16.enabled, self.fp16.enabled) else "fp32")


@dataclass(frozen=True)
class EngineSetup:
    """A DeepSpeed file, checked against a job and a model."""

    file: DeepSpeedFile
    precision: Precision
    ranks: int
    expert_ranks: int

    def check(self, config: Config) -> None:
        zero, experts = self.file.zero_optimization, config.model.experts if config.model.moe else 1
        layout = f"parallel.experts={self.expert_ranks}"
        problems = [
            (experts % self.expert_ranks, f"{layout} does not divide the model's {experts} expert(s). Use a divisor."),
            (
                self.ranks % self.expert_ranks,
                f"{layout} does not divide the job's {self.ranks} rank(s). Start a multiple of {self.expert_ranks}, "
                f"as in `deepspeed --num_accelerators {self.expert_ranks} launchers/train.py`.",
            ),
            (
                zero.stage == 3 and self.expert_ranks > 1,
                f"ZeRO stage 3 cannot split experts ({layout}). Use stage 1 or 2, or parallel.experts=1.",
            ),
            (
                self.file.torch_autocast.enabled
                and self.file.torch_autocast.dtype.removeprefix("torch.") != "bfloat16",
                'torch_autocast.dtype must be "bfloat16": with float16, DeepSpeed clips gradients that still hold the '
                'loss scale. Use "fp16": {"enabled": true}.',
            ),
            (
                self.precision == "fp16" and zero.stage == 0,
                "fp16 needs zero_optimization.stage 1 or more, where all ranks agree on the loss scale.",
            ),
            *(
                (offload.device != "none", f"zero_optimization.{key} is not supported. Raise the stage or add ranks.")
                for key, offload in (
                    ("offload_optimizer", zero.offload_optimizer),
                    ("offload_param", zero.offload_param),
                )
            ),
        ]
        for is_wrong, message in problems:
            if is_wrong:
                raise UserError(message)

    @property
    def stage(self) -> int:
        return self.file.zero_optimization.stage

    @property
    def accumulation(self) -> int:
        return self.file.accumulation(self.ranks)

    def for_deepspeed(self) -> dict[str, Any]:
        file = self.file
        given = file.zero_optimization.model_dump(exclude={"offload_optimizer", "offload_param"}, exclude_none=True)
        # DeepSpeed's own bucket of 5e8 elements is allocated in every step, however small the model.
        zero = {"reduce_bucket_size": 5_000_000} | {key: value for key, value in given.items() if value != "auto"}
        config: dict[str, Any] = {
            "train_micro_batch_size_per_gpu": 1,  # only counted: the stream makes the batches
            "gradient_accumulation_steps": self.accumulation,
            "gradient_clipping": file.clipping or _NO_CLIPPING,
            "zero_optimization": zero,
            "wall_clock_breakdown": file.wall_clock_breakdown,
        }
        if self.precision == "fp16":
            config["fp16"] = file.fp16.model_dump() | {"enabled": True}
        elif self.precision == "bf16" and (file.torch_autocast.enabled or self.stage == 0):
            # Without ZeRO, `bf16.enabled` leaves the experts out of the gradient norm.
            config["torch_autocast"] = {"enabled": True, "dtype": "bfloat16", "lower_precision_safe_modules": []}
        elif self.precision == "bf16":
            config["bf16"] = {"enabled": True}
        return config


def read_deepspeed_file(path: Path) -> DeepSpeedFile:
    try:
        fields = json.loads(path.read_bytes(), object_pairs_hook=_refuse_repeats)
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Give --deepspeed_config a JSON file such as ds.json.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None
    for key, fix in _ELSEWHERE.items():
        if isinstance(fields, dict) and key in fields:
            raise UserError(f'{path}: remove "{key}"; {fix}.')
    try:
        return DeepSpeedFile.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"{path}: {describe_invalid(error)}. docs/configuration.md lists the supported keys.") from None


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := {key for key in keys if keys.count(key) > 1}:
        raise ValueError(f"{', '.join(sorted(repeated))} is given twice")
    return dict(pairs)
