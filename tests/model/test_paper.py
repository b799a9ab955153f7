"""The packed, folded model against the paper's equations on padded batches."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.nn import functional as F

from benchmarks.plain_model import IGNORED, PAPER_LENGTH, CityTable, PlainUniMove, pad
from tests.model.building import build, cut, log_probabilities
from unimove_dist.config import load_config
from unimove_dist.model import location_tower, logits
from unimove_dist.model.inputs import Inputs
from unimove_dist.model.unimove import UniMove


def as_plain(model):
    """The plain model's parameters, as functions of the packed model's so that gradients reach those."""
    plain = {"position.weight": model.embedding.position.weight, "slot.weight": model.embedding.slot.weight}

    def take(prefix, module):
        plain.update(module.named_parameters(prefix))

    tower, half = model.location_tower, model.config.width // 2
    for name, encoder in {"visit_encoder": model.embedding.encoder, "city_encoder": tower.encoder}.items():
        biases = dict(
            zip(("pois", "coordinates", "popularity"), encoder.bias.split([half, half // 2, half // 2]), strict=True)
        )
        plain[f"{name}.popularity.weight"] = encoder.weights["popularity"] + biases.pop("popularity")
        for group, bias in biases.items():
            plain |= {f"{name}.{group}.weight": encoder.weights[group].T, f"{name}.{group}.bias": bias}
    for layer, block in enumerate(model.blocks):
        take(f"blocks.{layer}", block.attention)
        take(f"blocks.{layer}.attention_norm", block.attention_norm)
        take(f"blocks.{layer}.mixture_norm", block.mixture_norm)
        mixture = f"blocks.{layer}.mixture"
        if not model.config.moe:
            take(f"{mixture}.0", block.mixture.up)
            take(f"{mixture}.2", block.mixture.down)
            continue
        plain[f"{mixture}.gate.weight"], plain[f"{mixture}.noise.weight"] = block.mixture.router.weight.chunk(2)
        for name, stacked in block.mixture.experts.named_parameters():
            suffix = name.replace("up_", "0.").replace("down_", "2.")
            plain |= {f"{mixture}.experts.{expert}.{suffix}": value for expert, value in enumerate(stacked)}
    take("norm", model.heads.norm)
    take("intent", model.heads.intent)
    take("tower.merge", tower.merge)
    for branch, up, down in zip(["deep", "instead_of_cross"], tower.up[::-1], tower.down[::-1], strict=False):
        take(f"tower.{branch}.0", up)
        take(f"tower.{branch}.2", down)
    for index, layer in enumerate(tower.cross):
        take(f"tower.gates.{index}", layer.gate)
        plain[f"tower.shifts.{index}"] = layer.bias
    return plain


@pytest.mark.parametrize("settings", [{}, {"cross": False}, {"moe": False}, {"experts": 6, "top_k": 1}], ids=str)
@pytest.mark.parametrize("path", ["few queries", "many queries", "chunked"])
def test_logits_and_gradients_match_the_plain_transcription(cities, settings, path, monkeypatch):
    if path == "chunked":
        monkeypatch.setattr(location_tower, "_TOWER_ELEMENTS", 30_000)
        monkeypatch.setattr(logits, "_LOGIT_ELEMENTS", 2000)
    city = cities[1]
    model, atlas = build("paper", [city.locations], width=64 if path == "few queries" else 32, **settings)
    batch = cut(city, [3] if path == "few queries" else range(18))
    if path == "few queries":
        batch = replace(batch, length=np.array([9]), location=batch.location[:9], minute=batch.minute[:9])
    inputs = Inputs(batch, atlas)
    prediction = model(inputs, recompute=path == "chunked")
    factored = prediction.tower.factor(prediction.intent, atlas.features)
    assert (factored[0].shape[1] > model.config.width) == (path == "few queries")
    loss = prediction.location_loss(inputs.spans[0])

    location, slot, target = pad(batch, PAPER_LENGTH)
    is_real = target != IGNORED
    plain = PlainUniMove(model.config, len(city.locations.categories))
    if model.config.moe:
        for block, noise in zip(plain.blocks, model._router_noise(inputs).unbind(1), strict=True):
            block.mixture.draw = lambda like, noise=noise: torch.zeros_like(like).index_put_((is_real,), noise)
    expected = functional_call(plain, as_plain(model), (CityTable.of(city.locations), location, slot), strict=True)
    expected_loss = F.cross_entropy(expected.flatten(0, 1), target.flatten(), reduction="sum")

    torch.testing.assert_close(factored[0] @ factored[1].T, expected[is_real], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(log_probabilities(prediction), expected[is_real].log_softmax(1), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(loss, expected_loss, rtol=1e-5, atol=0)
    names, parameters = zip(*model.named_parameters(), strict=True)
    ours, theirs = (torch.autograd.grad(value / len(inputs.target), parameters) for value in (loss, expected_loss))
    torch.testing.assert_close(
        dict(zip(names, ours, strict=True)), dict(zip(names, theirs, strict=True)), rtol=1e-3, atol=2e-5
    )


def test_paper_config_has_the_size_of_the_authors_model():
    count = sum(parameter.numel() for parameter in UniMove(load_config("paper").model, 14).parameters())
    assert count // 100_000 == 786


def test_router_noise_is_standard_normal_in_training_and_off_in_evaluation(cities):
    model, atlas = build("paper", [cities[0].locations], layers=8)
    inputs = Inputs(cut(cities[0], range(50), split="train"), atlas)
    noise = model._router_noise(inputs).flatten(1)
    assert noise.mean().abs() < 0.02 and (noise.std() - 1).abs() < 0.02
    assert (torch.corrcoef(noise.T) - torch.eye(noise.shape[1])).abs().max() < 0.15
    noisy = model(inputs).intent
    model.eval()
    quiet = model(inputs).intent
    inputs.key += 1
    assert torch.equal(model(inputs).intent, quiet)
    assert not torch.allclose(noisy, quiet)
