"""What can be shown of the GPU's path without one."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tests.model.building import build, cut
from unimove_dist.model import attention, compiling, experts
from unimove_dist.model.affinity import chosen_products
from unimove_dist.model.atlas import Atlas
from unimove_dist.model.inputs import Inputs


def loss_and_gradients(model, inputs):
    prediction = model(inputs, 0.1)
    loss = prediction.location_loss(inputs.spans[0]) + prediction.side_loss()
    return loss, *torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("name", ["paper", "small"])
def test_the_model_never_reads_a_value_back_from_its_device(cities, name, monkeypatch):
    """A meta tensor has no values, so any wait for one raises."""
    monkeypatch.setattr(experts, "has_fused_kernels", lambda _: True)
    monkeypatch.setattr(attention, "has_fused_kernels", lambda _: True)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)  # autocast does not know this device
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    table, meta = cities[2].locations, torch.device("meta")
    model, _ = build(name, [table])
    inputs = Inputs(cut(cities[2], range(6), history=30), Atlas([table], table.categories, model.config, meta))
    assert all(value.is_meta for value in loss_and_gradients(model.to(meta, torch.bfloat16), inputs))


def test_the_loss_and_the_shortlist_trace_whole_and_serve_every_batch(cities, monkeypatch):
    model, atlas = build("small", [cities[2].locations])
    batches = [Inputs(cut(cities[2], range(row, 2 * row), history=9 * row), atlas) for row in range(3, 8)]
    counter, frames = CompileCounterWithBackend("aot_eager"), []
    monkeypatch.delenv("TORCHDYNAMO_DISABLE", raising=False)
    monkeypatch.setattr(
        compiling, "_compiled", cache(partial(torch.compile, backend=counter, fullgraph=True, dynamic=True))
    )
    for inputs in batches:
        with compiling.compiled_steps(True):
            compiled = loss_and_gradients(model, inputs)
        torch.testing.assert_close(compiled, loss_and_gradients(model, inputs), rtol=1e-3, atol=1e-3)
        frames.append(counter.frame_count)
    assert 4 <= frames[1] == frames[-1], frames


def test_chosen_products_match_the_plain_gather():
    torch.manual_seed(0)
    queries, keys = (torch.randn(size, 8, requires_grad=True) for size in (50, 30))
    chosen, weights = torch.randint(3, 25, (50, 6)), torch.randn(50, 6)
    results = [
        (products, *torch.autograd.grad(products, [queries, keys], weights))
        for products in (chosen_products(queries, keys, chosen), (keys[chosen] * queries[:, None]).sum(2))
    ]
    torch.testing.assert_close(*results)


def test_the_gpus_branches_give_the_cpus_loss_and_gradients(cities, monkeypatch):
    """Padded keys, and the keys' gradient without bags."""
    model, atlas = build("small", [replace(cities[2].locations, num_candidates=571)])
    inputs = Inputs(cut(cities[2], range(6), history=30), atlas)
    expected = loss_and_gradients(model, inputs)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(loss_and_gradients(model, inputs), expected, rtol=1e-3, atol=1e-3)
