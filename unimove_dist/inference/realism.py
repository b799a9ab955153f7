"""How far generated trajectories are from held-out real ones, on the usual measures of mobility."""

from collections.abc import Callable, Iterable
from dataclasses import astuple, replace

import numpy as np
import polars as pl
from scipy.spatial.distance import jensenshannon

from unimove_dist.data.batch import Batch
from unimove_dist.data.city import City
from unimove_dist.data.ragged import offsets_of, owners, ranges
from unimove_dist.data.splits import SplitReader
from unimove_dist.data.timelines import MINUTES_PER_DAY
from unimove_dist.errors import UserError
from unimove_dist.inference.chain import MarkovChain
from unimove_dist.inference.generation import city_reach, from_nothing
from unimove_dist.inference.sampling import Drawn, continue_trajectories
from unimove_dist.inference.trained import CityModel

_TRAJECTORIES = 500
_MAX_ROUNDS = 20
_KM_EDGES = np.array([0, *2 ** np.arange(-1.75, 7, 0.5), np.inf])  # none lies on a whole number of 500 m cells
_RANKS = 20

Divergences = dict[str, dict[str, dict[str, float | None]]]  # by setting, generator and measure


def compare_with_real(at: CityModel, city: City, seed: int) -> Divergences:
    """Jensen-Shannon divergences in bits. In `continued`, a generator gets a test trajectory's first visit and the
    user's history, and draws the rest of its days."""
    reader, rng, chain = SplitReader(city, 0, "test"), np.random.default_rng(seed), MarkovChain(city, at.city.moves)
    batch = Batch.join(list(reader.scan(reader.plan_scan(_TRAJECTORIES), at.history)))
    if not len(batch):
        raise UserError(f"{city.name} has no test trajectories to compare with.")
    users, first = np.arange(len(batch)), offsets_of(batch.history + batch.length)[:-1] + batch.history
    visits = ranges(first, batch.length)
    real = Drawn(owners(batch.length), batch.location[visits], batch.minute[visits])
    until = (batch.minute[first + batch.length - 1] // MINUTES_PER_DAY + 1) * MINUTES_PER_DAY
    seen = ranges(first - batch.history, batch.history + 2)
    columns = {name: getattr(batch, name)[seen] for name in ("location", "minute", "flags")}
    prompts, reach = replace(batch, **columns, length=users * 0 + 2), city_reach(at, rng)
    opening, days = (batch.location[first], batch.minute[first]), at.city.options.window_days
    km, fewest = city.locations.metres / 1000, at.city.options.min_visits
    truth = histograms(real, km, fewest)

    def divergences(**generators: Callable[[], Drawn]) -> dict[str, dict[str, float | None]]:
        samples = equal_samples(generators.values(), fewest, rng)
        return {
            generator: {name: _divergence(counts, truth[name]) for name, counts in histograms(one, km, fewest).items()}
            for generator, one in zip(generators, samples, strict=True)
        }

    def continued() -> Drawn:
        rest = continue_trajectories(at, at.atlas, prompts, until, rng)
        return Drawn.of_steps([(users, *opening), (rest.user, rest.location, rest.minute)])

    return {
        "continued": divergences(model=continued, markov=lambda: chain.go_on(*opening, until, rng)),
        "from nothing": divergences(
            model=lambda: from_nothing(at, reach, _TRAJECTORIES, 0, days, rng),
            markov=lambda: chain.from_nothing(_TRAJECTORIES, days, rng),
        ),
    }


def equal_samples(generators: Iterable[Callable[[], Drawn]], min_visits: int, rng: np.random.Generator) -> list[Drawn]:
    """A small sample seems further from the truth than it is, and in a sparse city most draws are too short to count.
    So every generator is judged on the same number of those that count."""
    samples = [_draw_enough(draw, min_visits, rng) for draw in generators]
    size = min(_TRAJECTORIES, *(len(users) for _, users in samples))
    return [
        Drawn(*(column[np.isin(drawn.user, users[:size])] for column in astuple(drawn))) for drawn, users in samples
    ]


def _draw_enough(draw: Callable[[], Drawn], min_visits: int, rng: np.random.Generator) -> tuple[Drawn, np.ndarray]:
    """With the users that count, shuffled."""
    drawn = draw()
    for done in range(1, _MAX_ROUNDS):
        if np.count_nonzero(np.bincount(drawn.user) >= min_visits) >= _TRAJECTORIES:
            break
        more = draw()
        drawn = Drawn.of_steps([astuple(drawn), (more.user + done * _TRAJECTORIES, more.location, more.minute)])
    return drawn, rng.permutation(np.flatnonzero(np.bincount(drawn.user) >= min_visits))


def histograms(drawn: Drawn, km: np.ndarray, min_visits: int) -> dict[str, np.ndarray]:
    """Trajectories with fewer visits are left out, as `prepare` leaves out real ones."""
    east, north = km[drawn.location].T
    visits = pl.DataFrame({**vars(drawn), "east": east, "north": north}, nan_to_null=True)
    visits = visits.filter(pl.len().over("user") >= min_visits)
    jumps = visits.select((pl.col("east").diff() ** 2 + pl.col("north").diff() ** 2).sqrt().over("user"))
    radii = visits.group_by("user").agg((pl.col("east").var(0) + pl.col("north").var(0)).sqrt())
    places = visits.group_by("user", "location").len()
    rank = places.select(pl.col("len").rank("ordinal", descending=True).over("user").clip(1, _RANKS) - 1)["len"]
    return {
        "jump length": np.histogram(jumps["east"].drop_nulls(), _KM_EDGES)[0],
        "radius of gyration": np.histogram(radii["east"].drop_nulls(), _KM_EDGES)[0],
        "visit frequency": np.bincount(rank.to_numpy(), places["len"].to_numpy(), _RANKS),
        "daily rhythm": np.bincount(visits["minute"].to_numpy() % MINUTES_PER_DAY // 60, minlength=24),
    }


def _divergence(first: np.ndarray, second: np.ndarray) -> float | None:
    return float(jensenshannon(first, second, 2) ** 2) if first.any() and second.any() else None
