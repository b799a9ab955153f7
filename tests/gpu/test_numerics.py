"""The CUDA path's arithmetic against the CPU's."""

import copy

import pytest
import torch

from tests.model.building import MODELS, build, build_for, cut, log_probabilities
from unimove_dist.model.atlas import Atlas
from unimove_dist.model.compiling import compiled_steps
from unimove_dist.model.experts import Experts
from unimove_dist.model.inputs import Inputs

pytestmark = pytest.mark.xdist_group("gpu")

CUDA = torch.device("cuda")
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.1, torch.float16: 0.03}


def probabilities_and_gradients(model, inputs):
    prediction = model(inputs)
    loss = prediction.location_loss(inputs.spans[0]) + prediction.side_loss()
    gradients = torch.autograd.grad(loss / len(inputs.target), list(model.parameters()))
    return log_probabilities(prediction).exp().cpu(), torch.cat([g.flatten().float().cpu() for g in gradients])


def assert_like_the_cpu(model, atlas, table, batch, dtype):
    on_gpu = copy.deepcopy(model).to(CUDA, dtype), Inputs(batch, Atlas([table], table.categories, model.config, CUDA))
    results = probabilities_and_gradients(model, Inputs(batch, atlas)), probabilities_and_gradients(*on_gpu)
    for expected, found in zip(*results, strict=True):
        assert (found - expected).norm() < TOLERANCES[dtype] * expected.norm()


@pytest.mark.parametrize("name", MODELS[:2])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_unimove_matches_the_cpu(cities, name, dtype):
    table = cities[0].locations
    model, atlas = build(name, [table], width=64, top_k=4)  # all experts, so that rounding cannot change the routing
    assert_like_the_cpu(model, atlas, table, cut(cities[0], range(12), history=40), dtype)


@pytest.mark.parametrize("name", MODELS[2:])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_baseline_matches_the_cpu(cities, name, dtype):
    batch = cut(cities[0], range(12), history=40, split="train")
    assert_like_the_cpu(*build_for(name, cities[0]), cities[0].locations, batch, dtype)


@pytest.mark.bf16
def test_an_expert_without_rows_gets_a_zero_gradient():
    experts = Experts(64, range(4)).to(CUDA, torch.bfloat16)
    for parameter in experts.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    torch.full((2**24,), torch.nan, device=CUDA)  # leaves NaN in the memory that the allocator hands out next
    rows = torch.randn(21, 64, device=CUDA, dtype=torch.bfloat16)
    experts(rows, torch.tensor([0, 13, 0, 8], device=CUDA)).square().mean().backward()
    for parameter in experts.parameters():
        is_moved = parameter.grad.flatten(1).any(1).tolist()
        assert parameter.grad.isfinite().all() and is_moved == [False, True, False, True]


@pytest.mark.parametrize("name", MODELS[:2])
@pytest.mark.bf16
def test_compiled_steps_match_plain_ones_in_whole_graphs_that_serve_every_batch(cities, name):
    table = cities[0].locations
    model, _ = build(name, [table], width=64, top_k=4)
    model, atlas = model.to(CUDA, torch.bfloat16), Atlas([table], table.categories, model.config, CUDA)
    graphs, counters = [], torch._dynamo.utils.counters
    for size in (8, 12, 10, 14):
        inputs = Inputs(cut(cities[0], range(size, 2 * size), history=5 * size, split="train"), atlas)
        with compiled_steps(True):
            compiled = probabilities_and_gradients(model, inputs)
        for found, expected in zip(compiled, probabilities_and_gradients(model, inputs), strict=True):
            assert (found - expected).norm() < TOLERANCES[torch.bfloat16] * expected.norm()
        graphs.append(counters["stats"]["unique_graphs"])
    assert 1 <= graphs[1] == graphs[-1] and not counters["graph_break"]
