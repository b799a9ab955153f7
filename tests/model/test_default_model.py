from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.model.building import build, cut, log_probabilities
from unimove_dist.data.batch import Batch
from unimove_dist.model import habits, logits
from unimove_dist.model.inputs import Inputs
from unimove_dist.model.routines import find_routines


def awkward(table, kind):
    """The same city, as users' own location tables can be."""
    metres = table.metres.copy()
    if kind == "some without a position":
        metres[::3] = np.nan
    if kind == "none with a position":
        metres[:] = np.nan
    if kind == "all in one spot":
        metres[:] = 0
    candidates = {"one candidate": 1, "fewer candidates than slots": 12, "half are not candidates": len(table) // 2}
    table = replace(table, metres=metres, num_candidates=candidates.get(kind, len(table)))
    return replace(table, poi_counts=table.poi_counts[:, :0], categories=()) if kind == "no POIs" else table


KINDS = [
    "ordinary",
    "no POIs",
    "some without a position",
    "none with a position",
    "all in one spot",
    "one candidate",
    "fewer candidates than slots",
    "half are not candidates",
]


@pytest.mark.parametrize("name", ["paper", "small"])
@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_sum_to_one_and_give_the_training_loss(cities, name, kind):
    table = awkward(cities[2].locations, kind)
    model, atlas = build(name, [table])
    inputs = Inputs(cut(cities[2], range(8), history=40), atlas)
    prediction = model(inputs)
    logs, loss = log_probabilities(prediction), prediction.location_loss(inputs.spans[0])
    assert logs.shape == (len(inputs.target), table.num_candidates)
    torch.testing.assert_close(logs.exp().sum(1), torch.ones(len(logs)))
    reachable = inputs.target >= 0
    torch.testing.assert_close(loss, -logs[reachable, inputs.target[reachable]].sum(), rtol=1e-5, atol=1e-4)
    (loss + prediction.side_loss()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_hand_written_cross_entropy_has_autograds_gradients(monkeypatch):
    monkeypatch.setattr(logits, "_LOGIT_ELEMENTS", 200)
    generator = torch.Generator().manual_seed(0)
    queries, keys, weights = (
        torch.randn(*shape, generator=generator).requires_grad_() for shape in ((23, 4), (30, 4), (23, 2))
    )
    planes, ruled_out = torch.randn(2, 23, 30, generator=generator), torch.tensor([[28, -1, 29]]).expand(23, -1)
    targets = torch.randint(-1, 28, (23,), generator=generator).index_fill(0, torch.tensor([5]), -1)
    ours = logits.CityLogits(queries, keys, weights, lambda rows: list(planes[:, rows]), ruled_out).cross_entropy(
        targets
    )
    dense = queries @ keys.T + (planes * weights.T[..., None]).sum(0)
    plain = torch.nn.functional.cross_entropy(dense[:, :28], targets, ignore_index=-1, reduction="sum")
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, (queries, keys, weights)) for loss in (ours, plain)))


def test_counts_by_place_match_a_loop_over_visits(cities, monkeypatch):
    monkeypatch.setattr(habits, "_WINDOW_ELEMENTS", 2000)
    _, atlas = build("small", [cities[2].locations])
    inputs = Inputs(cut(cities[2], range(6), history=30), atlas)
    seen = []
    for view in habits.views(inputs):
        weights = habits.visit_weights(view, habits.likeness(view))
        chosen = [weights["counts"]["visits"], weights["transitions"]["from here"], weights["transitions"]["to here"]]
        totals = view.sum_by_place(chosen)
        for row, target in enumerate(view.targets.tolist()):
            end = view.visit[row] + 1
            places = inputs.places.number[end - inputs.target_in_view[target] : end].tolist()
            moves = list(zip(places, places[1:], strict=False))  # noqa: RUF007
            expected = [
                [places.count(place), moves.count((places[-1], place)), moves.count((place, places[-1]))]
                for place in range(view.num_places + 1)
            ]
            assert totals[:, row].T.tolist() == expected
            seen.append(target)
    assert sorted(seen) == list(range(len(inputs.target)))


def test_no_weight_of_a_visit_turns_on_how_its_age_was_rounded(cities):
    """A GPU divides by multiplying, so its ages differ from a CPU's in the last bit."""
    _, atlas = build("small", [cities[2].locations])
    for view in habits.views(Inputs(cut(cities[2], range(18), history=60), atlas)):
        age, clock = ((hours * 60).round() * torch.tensor(1 / 60) for hours in (view.age, view.clock))
        for weigh in (habits.visit_weights, find_routines):
            found = (weigh(seen, habits.likeness(seen)) for seen in (view._replace(age=age, clock=clock), view))
            torch.testing.assert_close(*found, atol=1e-3, rtol=0)


def test_routines_match_a_loop_over_visits(cities):
    _, atlas = build("small", [cities[2].locations])
    inputs = Inputs(cut(cities[2], range(6), history=30), atlas)
    for view in habits.views(inputs):
        routines = find_routines(view, habits.likeness(view))
        totals = view.sum_by_place([routines.weights[name] for name in ("to and fro", "today", "brief stay")])
        for row, target in enumerate(view.targets.tolist()):
            seen = slice(view.visit[row] + 1 - inputs.target_in_view[target], view.visit[row] + 1)
            places, minutes = inputs.places.number[seen].tolist(), inputs.minute[seen].tolist()
            days, expected = [(minute - 181) // 1440 for minute in minutes], torch.zeros_like(totals[:, row])
            for index, place in enumerate(places):
                expected[0, place] += index >= 2 and places[index - 2] == place
                expected[1, place] += days[index] == days[-1]
                expected[2, place] += index + 1 < len(places) and minutes[index + 1] - minutes[index] <= 36
            assert totals[:, row].tolist() == expected.tolist()
            moves, returns = len(places) - 1, expected[0].sum().item()
            assert routines.manners[row, [0, 4]].tolist() == pytest.approx(
                [np.log1p(moves) / 2, returns / (moves + 0.5)]
            )


@pytest.mark.parametrize("name", ["paper", "small"])
def test_attending_from_the_last_token_alone_changes_nothing(cities, name):
    model, atlas = build(name, [cities[2].locations])
    batch = cut(cities[2], range(18), history=40)
    batch = replace(batch, first_target=batch.length - 1)
    found = (log_probabilities(model.eval()(Inputs(batch, atlas, only_next=only))) for only in (True, False))
    torch.testing.assert_close(*found, rtol=0, atol=1e-4)


def test_a_whole_citys_popularity_leaves_each_user_out_as_single_locations_do(cities):
    tables = [cities[0].locations, awkward(cities[2].locations, "half are not candidates")]
    _, atlas = build("small", tables)
    inputs, chosen = Inputs(cut(cities[2], range(12), split="train", index=1), atlas), np.array([1, 5, 11])
    rows = torch.arange(atlas.offsets[-1])[atlas.candidates(1)]
    expected = inputs.other_visitors(torch.tensor(chosen)[:, None], rows)
    torch.testing.assert_close(inputs.other_visitors_of_city(chosen, 1), expected)
    assert (expected < atlas.visitors[rows].log1p()).any(1).all()


def test_moving_or_turning_a_city_changes_nothing(cities):
    table = cities[2].locations
    jittered = table.metres + np.random.default_rng(0).normal(0, 40, table.metres.shape)  # no ties among neighbours
    turned = jittered @ np.array([[0.6, 0.8], [0.8, -0.6]]) + [4e6, -5e6]
    results = []
    for metres in (jittered, turned):
        model, atlas = build("small", [replace(table, metres=metres)])
        results.append(log_probabilities(model.eval()(Inputs(cut(cities[2], range(4), history=40), atlas))))
    torch.testing.assert_close(*results, rtol=0, atol=2e-3)


def test_a_batch_of_several_cities_has_the_sum_of_their_losses(cities):
    model, atlas = build("small", [city.locations for city in cities])
    parts = [cut(city, range(3), history=40, index=index) for index, city in enumerate(cities)]

    def losses(batch):
        prediction = model(Inputs(batch, atlas), feature_dropout=0.4)
        return [prediction.location_loss(span) for span in prediction.inputs.spans]

    torch.testing.assert_close(losses(Batch.join(parts)), [losses(part)[0] for part in parts])


@pytest.mark.parametrize("name", ["paper", "small"])
def test_an_empty_batch_gives_every_parameter_a_zero_gradient(cities, name):
    model, atlas = build(name, [cities[0].locations])
    prediction = model(Inputs(Batch.join([]), atlas))
    (prediction.location_loss(prediction.inputs.spans[0]) + prediction.side_loss()).backward()
    assert [name for name, value in model.named_parameters() if value.grad is None or value.grad.any()] == []


def test_the_time_head_is_scored_on_the_gap_to_the_next_visit(cities):
    model, atlas = build("small", [cities[0].locations])
    batch = cut(cities[0], [0])
    prediction = model(Inputs(batch, atlas))
    gaps = torch.from_numpy(np.diff(batch.minute // 30)).long()
    torch.testing.assert_close(prediction.side_loss(), -prediction.gaps.log_softmax(1)[range(len(gaps)), gaps].sum())
