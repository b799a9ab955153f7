"""Finding stays in raw GPS fixes: the sliding method of Li et al. (2008), with trackintel's conventions."""

import math

import numba
import numpy as np
import polars as pl

from unimove_dist.data.prepare.geography import EARTH_METRES
from unimove_dist.data.prepare.timestamps import MINUTE
from unimove_dist.data.ragged import owners, ranges


def detect_stays(fixes: pl.DataFrame, metres: float, minutes: float, gap_minutes: float) -> pl.DataFrame:
    """Each stay as its first fix, moved to the stay's centre, with its number of `fixes`.

    `fixes` has `user`, `instant`, `lat` and `lon`, sorted by user and time. A stay runs from a fix until the first one
    `metres` away, if that comes `minutes` or more later. One cut short by a gap or the end of the data is not kept.
    """
    user, instant, lat, lon = (fixes[name].to_numpy() for name in ("user", "instant", "lat", "lon"))
    lengths = _stay_lengths(
        user, instant, np.radians(lat), np.radians(lon), metres, minutes * MINUTE, gap_minutes * MINUTE
    )
    starts = np.flatnonzero(lengths)
    members = ranges(starts, lengths[starts])
    # A receiver that repeats a position does not pull the centre towards it.
    points = pl.DataFrame({"stay": owners(lengths[starts]), "lat": lat[members], "lon": lon[members]})
    stay, point_lat, point_lon = (column.to_numpy() for column in points.unique(maintain_order=True))
    angle = np.radians(point_lon)
    centres = {
        "lat": np.bincount(stay, point_lat) / np.bincount(stay),
        "lon": np.degrees(np.arctan2(np.bincount(stay, np.sin(angle)), np.bincount(stay, np.cos(angle)))),
    }
    return fixes[starts].with_columns(**centres, fixes=lengths[starts])


# Compiled, because each stay starts where the last one ended and so cannot be found by array operations.
# Not cached: Numba's cache is a pickle.
@numba.njit(nogil=True)
def _stay_lengths(
    user: np.ndarray, time: np.ndarray, lat: np.ndarray, lon: np.ndarray, metres: float, duration: float, gap: float
) -> np.ndarray:
    """The number of fixes in the stay that starts at each fix, or 0. Angles are radians."""
    lengths = np.zeros(len(user), np.int64)
    limit = math.sin(metres / EARTH_METRES / 2) ** 2
    start = 0
    for fix in range(1, len(user)):
        if user[fix] != user[start] or time[fix] - time[fix - 1] > gap:
            start = fix
            continue
        across = math.cos(lat[fix]) * math.cos(lat[start]) * math.sin((lon[fix] - lon[start]) / 2) ** 2
        if math.sin((lat[fix] - lat[start]) / 2) ** 2 + across >= limit:
            if time[fix] - time[start] >= duration:
                lengths[start] = fix - start
            start = fix
    return lengths
