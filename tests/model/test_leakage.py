"""A prediction depends on nothing but the visits before its target."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.model.building import MODELS, build, build_for, cut, log_probabilities
from unimove_dist.data.batch import Batch
from unimove_dist.evaluation.counting import counting_ranks
from unimove_dist.model.inputs import Inputs
from unimove_dist.model.motion import motion_features


def observe(model, atlas, batch, targets):
    """Every input feature and every output, for these targets."""
    inputs = Inputs(batch, atlas)
    prediction = model.eval()(inputs)
    seen = {"locations": log_probabilities(prediction), "experts": torch.stack(prediction.chosen_experts, 1)}
    if model.config.shortlist:
        seen |= prediction.shortlist._asdict() | {"slots": prediction.slots, "gaps": prediction.gaps}
        seen["motion"] = motion_features(inputs, torch.ones(inputs.num_tokens))
    return {name: values[targets] for name, values in seen.items()}


def rewrite_future(batch, first_changed, rng, num_locations):
    """Other places, times and number of visits, from one visit of a single trajectory on."""
    kept, added = batch.history[0] + first_changed, int(rng.integers(1, 60))
    places = np.where(
        rng.random(added) < 0.5, rng.choice(batch.location, added), rng.integers(num_locations, size=added)
    )
    return replace(
        batch,
        location=np.append(batch.location[:kept], places),
        minute=np.append(batch.minute[:kept], batch.minute[kept - 1] + rng.integers(0, 900, added).cumsum()),
        flags=np.resize(batch.flags, kept + added),
        length=np.array([first_changed + added]),
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("seed", range(8))
def test_changing_the_target_or_anything_later_changes_nothing(cities, name, seed):
    rng, city = np.random.default_rng(seed), cities[2]
    model, atlas = build_for(name, city)
    batch = cut(city, [rng.integers(18)], history=rng.choice([0, 5, 500]))
    first_changed = int(rng.integers(1, batch.length[0]))
    changed = rewrite_future(batch, first_changed, rng, len(city.locations))
    before, after = (observe(model, atlas, version, slice(first_changed)) for version in (batch, changed))
    torch.testing.assert_close(before, after, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_the_visit_before_the_target_does_matter(cities, name):
    city = cities[2]
    model, atlas = build_for(name, city)
    batch = cut(city, [1], history=500, split="train")
    changed = replace(batch, location=batch.location.copy(), minute=batch.minute + 120)
    changed.location[batch.history[0] + 3] += 1
    before, after = (observe(model, atlas, version, 3) for version in (batch, changed))
    assert not torch.allclose(before["locations"], after["locations"], atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("history", [0, 500])
def test_neighbouring_trajectories_change_nothing(cities, name, history):
    city = cities[2]
    model, atlas = build_for(name, city)
    parts = [cut(city, rows, history) for rows in ([9, 2, 5], [4], [3, 17, 11, 0])]
    start, count = (parts[0].length - 1).sum(), parts[1].length[0] - 1
    among_others = observe(model, atlas, Batch.join(parts), slice(start, start + count))
    torch.testing.assert_close(among_others, observe(model, atlas, parts[1], slice(None)), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("seed", range(3))
def test_local_times_that_step_back_or_leap_ahead_give_finite_losses(cities, name, seed):
    rng, city = np.random.default_rng(seed), cities[2]
    model, atlas = build_for(name, city)
    batch = cut(city, [1, 2], history=500, split="train")
    steps = rng.choice([-1500, -60, -30, 0, 30, 500_000], len(batch.minute))
    prediction = model(Inputs(replace(batch, minute=(10**6 + steps.cumsum()).astype(batch.minute.dtype)), atlas))
    assert log_probabilities(prediction).isfinite().all() and prediction.side_loss().isfinite()


def test_a_training_user_sees_popularity_as_if_they_had_never_been_counted(cities):
    city = cities[2]
    batch = cut(city, [4], history=500, split="train")
    assert len(batch.counted) > 3
    visitors = city.locations.visitors.copy()
    visitors[batch.counted] -= 1
    uncounted = replace(batch, counted=batch.counted[:0], num_counted=np.array([0]))
    as_trained = observe(*build("small", [city.locations]), batch, slice(None))
    as_new_user = observe(*build("small", [replace(city.locations, visitors=visitors)]), uncounted, slice(None))
    torch.testing.assert_close(as_trained, as_new_user, rtol=0, atol=0)


def test_the_counting_predictor_ranks_alike_whatever_follows_the_target(cities):
    rng, city = np.random.default_rng(0), cities[2]
    _, atlas = build("paper", [city.locations])
    batch = cut(city, [2], history=500)
    ranks = [counting_ranks(Inputs(version, atlas))[0][:7] for version in (batch, rewrite_future(batch, 8, rng, 100))]
    assert ranks[0].any() and torch.equal(*ranks)
