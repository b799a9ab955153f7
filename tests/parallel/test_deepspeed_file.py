import json

import pytest
import torch.distributed as dist

from tests.support import ROOT
from unimove_dist.config import Config
from unimove_dist.errors import UserError
from unimove_dist.parallel.deepspeed_file import EngineSetup, read_deepspeed_file
from unimove_dist.parallel.world import reserve_gpu


@pytest.fixture
def resolve(tmp_path):
    def setup(fields, settings=None, automatic="bf16", ranks=2, experts=1):
        (tmp_path / "ds.json").write_text(fields if isinstance(fields, str) else json.dumps(fields), "utf-8-sig")
        file = read_deepspeed_file(tmp_path / "ds.json")
        config = Config().updated(file.merge_into(settings or {}, ranks))
        engine = EngineSetup(file, file.precision(automatic), ranks, experts)
        engine.check(config)
        return config, engine.for_deepspeed()

    return setup


@pytest.mark.parametrize("automatic", ["bf16", "fp16", "fp32"])
def test_the_shipped_file_follows_the_hardware(resolve, automatic):
    _, engine = resolve((ROOT / "ds.json").read_text(), automatic=automatic)
    assert [key for key in ("bf16", "fp16", "torch_autocast") if key in engine] == [automatic] * (automatic != "fp32")


def test_an_empty_file_has_deepspeeds_defaults(resolve):
    _, engine = resolve({})
    assert not {"bf16", "fp16", "torch_autocast"} & engine.keys()
    assert (engine["zero_optimization"]["stage"], engine["gradient_clipping"]) == (0, 1)


def test_batch_sizes_and_the_optimizer_are_honoured(resolve):
    optimizer = {"type": "AdamW", "params": {"lr": 1e-4, "betas": [0.8, 0.9], "weight_decay": "auto"}}
    config, engine = resolve({"train_batch_size": 48, "train_micro_batch_size_per_gpu": 8, "optimizer": optimizer})
    assert (config.train.batch_size, engine["gradient_accumulation_steps"]) == (48, 3)
    assert (config.train.learning_rate, config.train.betas) == (1e-4, (0.8, 0.9))
    config, _ = resolve(
        {"train_micro_batch_size_per_gpu": 5, "gradient_accumulation_steps": 2}, {"train.batch_size": 20}
    )
    assert config.train.batch_size == 20


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"zero_optimisation": {}}, "unknown key zero_optimisation"),
        (
            {"zero_optimization": {"zero_quantized_weights": True}},
            "unknown key zero_optimization.zero_quantized_weights",
        ),
        ({"zero_optimization": {"stage": 3}}, "stage 3 cannot split experts"),
        (
            {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}},
            "offload_optimizer is not supported",
        ),
        ({"torch_autocast": {"enabled": True, "dtype": "float16"}}, "torch_autocast.dtype must be"),
        ({"fp16": {"enabled": True}}, "fp16 needs zero_optimization.stage 1"),
        ({"fp16": {"enabled": True}, "bf16": {"enabled": True}}, "enables bf16 and fp16"),
        ({"data_types": {"grad_accum_dtype": "fp32"}}, 'remove "data_types"'),
        ({"scheduler": {"type": "WarmupLR"}}, "set train.warmup"),
        ({"optimizer": {"type": "Lamb"}}, "optimizer.type"),
        ({"train_batch_size": 64}, "makes train.batch_size 64, but the command line says 12"),
        ({"train_batch_size": 12, "train_micro_batch_size_per_gpu": 5}, "must be train_micro_batch_size_per_gpu"),
        ('{"bf16": {}, "bf16": {}}', "bf16 is given twice"),
        ('{"bf16": {},}', "is not valid JSON"),
        ("[]", "valid dictionary"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(resolve, fields, message):
    with pytest.raises(UserError, match=message):
        resolve(fields, {"train.batch_size": 12}, experts=2)


def test_two_ranks_cannot_share_a_gpu():
    store = dist.HashStore()
    for gpu, rank in (("a", 0), ("b", 1), ("a", 0)):
        reserve_gpu(store, gpu, rank)
    with pytest.raises(UserError, match="Ranks 1 and 2 were both given GPU b"):
        reserve_gpu(store, "b", 2)
