"""Synthetic cities, and people who commute, explore and return in them.

Leisure moves follow exploration and preferential return (Song et al., Nature Physics 2010).
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unimove_dist.data.manifest import SPLITS
from unimove_dist.data.ragged import offsets_of
from unimove_dist.data.staging import staged_cities
from unimove_dist.data.timelines import COUNTED, MINUTES_PER_SLOT, SCORED, SLOTS_PER_DAY, Timelines
from unimove_dist.data.windows import cut_windows
from unimove_dist.data.writer import CityWriter

CELL_METRES = 500
CATEGORIES = ("residence", "work", "food", "shop", "leisure", "transport")
_RESIDENCE, _WORK = 0, 1
_SPLIT_SHARES = (0.6, 0.2, 0.2)
_USER_DAYS_PER_CHUNK = 250_000
_PROPOSALS = 6


@dataclass(frozen=True)
class SimulatedCity:
    side: int  # cells along each edge
    poi_counts: np.ndarray
    leaving_slot: int  # when people typically leave for work
    employment: float
    restlessness: float  # chance of a leisure move in a free half-hour
    curiosity: float  # how often such a move goes somewhere new
    jump_exponent: float

    @classmethod
    def draw(cls, rng: np.random.Generator, side: int) -> SimulatedCity:
        cells = _cell_positions(side)
        centres = rng.uniform(0.2 * side, 0.8 * side, (rng.integers(2, 6), 2))
        distance = np.linalg.norm(cells[:, None] - centres, axis=-1)
        # Homes spread out and workplaces cluster; each centre has its own mix.
        reach = side * np.array([0.25, 0.06, 0.1, 0.1, 0.15, 0.15])
        mix = rng.gamma(2, 4, (len(centres), len(CATEGORIES)))
        density = (mix * np.exp(-distance[..., None] / reach)).sum(axis=1)
        return cls(
            side=side,
            poi_counts=rng.poisson(density * rng.lognormal(-0.5, 1, density.shape)),
            leaving_slot=int(rng.integers(13, 18)),
            employment=rng.uniform(0.6, 0.9),
            restlessness=rng.uniform(0.15, 0.3),
            curiosity=rng.uniform(0.4, 0.8),
            jump_exponent=rng.uniform(0.9, 1.6),
        )


def simulate(
    data: Path, cities: int = 3, users: int = 1000, days: int = 15, seed: int = 0, overwrite: bool = False
) -> list[str]:
    """Write `cities` cities of `users` users each. Returns their names."""
    names = [f"sim{index}" for index in range(cities)]
    with staged_cities(data, names, overwrite) as folders:
        for index, folder in enumerate(folders.values()):
            rng = np.random.default_rng([seed, index])
            city = SimulatedCity.draw(rng, side=(40, 28, 16)[index % 3] + int(rng.integers(0, 9)))
            _write_city(folder, city, users, days, rng, {"format": "simulated", "seed": seed, "days": days})
    return names


def _write_city(
    folder: Path, city: SimulatedCity, users: int, days: int, rng: np.random.Generator, source: dict[str, str | int]
) -> None:
    writer = CityWriter(folder, city.side**2)
    chunk = max(_USER_DAYS_PER_CHUNK // days, 1)
    too_short = 0
    for split, count in zip(SPLITS, np.diff(np.round(np.cumsum(_SPLIT_SHARES) * users), prepend=0), strict=True):
        for start in range(0, int(count), chunk):
            whereabouts = simulate_whereabouts(city, min(chunk, int(count) - start), days, rng)
            timelines = _stays(whereabouts, SCORED | COUNTED * (split == "train"))
            too_short += len(timelines.location) - writer.add(split, timelines)
    writer.finish(
        metres=_cell_positions(city.side) * CELL_METRES,
        poi_counts=city.poi_counts,
        categories=CATEGORIES,
        source=source,
        dropped={"window too short": too_short},
    )


def simulate_whereabouts(city: SimulatedCity, users: int, days: int, rng: np.random.Generator) -> np.ndarray:
    """Each user's cell in each half-hour, [users, slots], from a Monday 00:00."""
    home, work = (_draw_cells(city.poi_counts[:, category], users, rng) for category in (_RESIDENCE, _WORK))
    employed = rng.random(users) < city.employment
    habit = city.leaving_slot + rng.integers(-2, 3, users)
    restlessness = city.restlessness * rng.lognormal(0, 0.3, users)
    appeal = city.poi_counts[:, _WORK + 1 :].sum(axis=1) + 0.1
    outings = np.zeros((users, days * SLOTS_PER_DAY), np.int32)
    num_outings, num_places = np.zeros(users, np.int64), np.ones(users)
    whereabouts = np.empty((days * SLOTS_PER_DAY, users), np.int32)
    here = home.copy()
    for day in range(days):
        leaves = habit + rng.integers(-1, 2, users) + 4 * (day % 7 >= 5)
        sleeps = np.minimum(leaves + rng.integers(26, 32, users), SLOTS_PER_DAY - 1)
        works = employed & (day % 7 < 5)
        for slot in range(SLOTS_PER_DAY):
            awake = (slot >= leaves) & (slot < sleeps)
            at_work = works & awake & (slot < leaves + 18) & (slot != leaves + 8)  # with a lunch break
            moves = awake & ~at_work & (rng.random(users) < np.where(slot == leaves + 8, 0.7, restlessness))
            goes_home = ~awake | (moves & ~works & (here != home) & (rng.random(users) < 0.3))
            movers = np.flatnonzero(moves & ~goes_home)
            explores = rng.random(len(movers)) < city.curiosity * num_places[movers] ** -0.4
            explores |= num_outings[movers] == 0
            # A uniformly drawn earlier outing returns to a place in proportion to its visits.
            destination = outings[movers, (rng.random(len(movers)) * num_outings[movers]).astype(np.int64)]
            destination[explores] = _explore(city, here[movers[explores]], appeal, rng)
            outings[movers, num_outings[movers]] = destination
            num_outings[movers] += 1
            num_places[movers] += explores
            here = np.where(at_work, work, np.where(goes_home, home, here))
            here[movers] = destination
            whereabouts[day * SLOTS_PER_DAY + slot] = here
    return np.ascontiguousarray(whereabouts.T)


def _explore(city: SimulatedCity, origin: np.ndarray, appeal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Propose a few power-law jumps and take one in proportion to its appeal."""
    shape = (len(origin), _PROPOSALS)
    length, angle = 1 + rng.pareto(city.jump_exponent, shape), rng.uniform(0, 2 * np.pi, shape)
    x = np.round(origin[:, None] // city.side + length * np.cos(angle))
    y = np.round(origin[:, None] % city.side + length * np.sin(angle))
    inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < city.side)
    proposals = np.where(inside, x * city.side + y, origin[:, None]).astype(np.int64)
    race = inside * appeal[proposals] / rng.exponential(size=shape)
    return proposals[np.arange(len(origin)), race.argmax(axis=1)]


def _draw_cells(counts: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    weights = counts + 0.01
    return rng.choice(len(weights), size, p=weights / weights.sum())


def _cell_positions(side: int) -> np.ndarray:
    return np.stack(np.divmod(np.arange(side**2), side), axis=1).astype(np.float64)


def _stays(whereabouts: np.ndarray, flags: int) -> Timelines:
    arrives = np.diff(whereabouts, axis=1, prepend=-1) != 0
    user, slot = np.nonzero(arrives)
    minute = slot * MINUTES_PER_SLOT
    return Timelines(
        location=whereabouts[arrives],
        minute=minute,
        flags=np.full(len(user), flags, np.uint8),
        user_offsets=offsets_of(arrives.sum(axis=1)),
        trajectories=cut_windows(user, minute),
    )
