"""Each city's map and daily rhythm, on which a wrong zone or wrong positions show at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from unimove_dist.data.city import City
from unimove_dist.data.timelines import MINUTES_PER_DAY, SCORED
from unimove_dist.errors import UserError

MAX_CITIES = 24
_FORMATS = (".png", ".svg", ".pdf")
_BLOCKS_PER_SPLIT = 100  # users are shuffled, so the first blocks are a fair sample


def plot_cities(cities: Sequence[City], path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"--plot {path} must end in {', '.join(_FORMATS)}.")
    if len(cities) > MAX_CITIES:
        raise UserError(f"A plot holds up to {MAX_CITIES} cities and there are {len(cities)}. Choose some with --city.")
    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure = Figure(figsize=(11, 4.2 * len(cities)), layout="constrained")
        for city, (left, right) in zip(cities, figure.subplots(len(cities), 2, squeeze=False), strict=True):
            _draw_map(left, city)
            right.bar(np.arange(24), visits_by_hour(city), width=0.9, align="edge")
            right.set(title="daily rhythm: the night should be quiet", xlabel="local hour", ylabel="visits")
            right.set(xlim=(0, 24), xticks=range(0, 25, 3))
        figure.savefig(path, dpi=120)


def visits_by_hour(city: City) -> np.ndarray:
    counts = np.zeros(24, np.int64)
    for blocks in city.manifest.splits.values():
        for block in map(city.read_block, blocks[:_BLOCKS_PER_SPLIT]):
            counts += np.bincount(block.minute[block.flags & SCORED > 0] % MINUTES_PER_DAY // 60, minlength=24)
    return counts


def _draw_map(axes: Axes, city: City) -> None:
    count = city.locations.num_candidates
    (east, north), visitors = city.locations.metres[:count].T / 1000, city.locations.visitors[:count]
    axes.set(title=f"{city.name}: {count:,} locations", xlabel="km east", ylabel="km north")
    axes.set_aspect("equal", adjustable="datalim")
    style: dict[str, Any] = {
        "s": float(np.clip(20_000 / count, 0.5, 12)),
        "marker": "s",
        "linewidths": 0,
        "rasterized": True,
    }
    axes.scatter(east, north, color="0.85", **style)
    visited = np.argsort(visitors, kind="stable")[np.count_nonzero(visitors == 0) :]
    if len(visited):
        norm = LogNorm(1, max(visitors.max(), 10))
        points = axes.scatter(east[visited], north[visited], c=visitors[visited], norm=norm, **style)
        axes.figure.colorbar(points, ax=axes, label="training users", format="%g")
