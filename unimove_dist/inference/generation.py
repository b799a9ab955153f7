"""Whole trajectories: of new users, or the days that follow users' own visits."""

from collections.abc import Iterator
from datetime import date
from numbers import Integral

import numpy as np
import polars as pl
import torch

from unimove_dist.data.batch import OpenBlock
from unimove_dist.data.timelines import FIRST_MONDAY, MINUTES_PER_DAY, MINUTES_PER_SLOT
from unimove_dist.errors import UserError
from unimove_dist.inference.answers import popularity
from unimove_dist.inference.reach import Reach
from unimove_dist.inference.reading import VisitFeed, time_columns
from unimove_dist.inference.sampling import Drawn, continue_trajectories
from unimove_dist.inference.sequences import Visits, open_ended
from unimove_dist.inference.trained import CityModel

MAX_DAYS = 366
USERS_AT_ONCE = 512
_PILOT_USERS, _PILOT_DAYS = 128, 3
_A_MONDAY = date(2024, 1, 1)


def new_users(at: CityModel, users: int, days: int, start: date | None, seed: int) -> Iterator[pl.DataFrame]:
    """Without `start`, it begins on a Monday, and a city without a map gets day numbers."""
    days, seed, users = _checked(days, seed, users)
    has_dates, rng = bool(start or at.city.area), np.random.default_rng(seed)
    try:
        first = int((np.datetime64(start or _A_MONDAY, "m") - FIRST_MONDAY).astype(np.int64)) * has_dates
    except ValueError:
        raise UserError(f"The start must be a date, and {start!r} is none.") from None
    reach = city_reach(at, rng)
    for done in range(0, users, USERS_AT_ONCE):
        drawn = from_nothing(at, reach, min(USERS_AT_ONCE, users - done), first, days, rng)
        yield _table(at, pl.Series(drawn.user + done), drawn, has_dates, at.city.options.timezone)


def city_reach(at: CityModel, rng: np.random.Generator) -> Reach:
    """Its weights take some draws to settle, so the first users that it steers are thrown away."""
    reach = Reach(torch.tensor(at.city.moves.jumps[None]), at.atlas)
    from_nothing(at, reach, _PILOT_USERS, 0, _PILOT_DAYS, rng)
    return reach


def from_nothing(at: CityModel, reach: Reach, users: int, first: int, days: int, rng: np.random.Generator) -> Drawn:
    """Each starts at noon the day before, in a popular place. That half day only warms the model up."""
    user, place = np.arange(users), rng.choice(len(at.keys), users, p=popularity(at))
    seeds = Visits(user, place, np.full(users, first - MINUTES_PER_DAY // 2), user * 0, np.zeros(users, bool))
    prompts = OpenBlock(open_ended(seeds, at.city.options, True), 0, 0, 0).cut(user, 0, user * 0, with_counted=True)
    drawn = continue_trajectories(at, at.atlas, prompts, np.full(users, first + days * MINUTES_PER_DAY), rng, reach)
    return Drawn(*(column[drawn.minute >= first] for column in vars(drawn).values()))


def continuations(at: CityModel, feed: VisitFeed, days: int, seed: int) -> Iterator[pl.DataFrame]:
    """For `days` from each user's last visit."""
    days, seed, _ = _checked(days, seed)
    rng = np.random.default_rng(seed)
    for chunk in feed:
        timelines, atlas = open_ended(chunk.visits, at.city.options, True), at.atlas.with_new_rows(chunk.new_metres)
        block, until = OpenBlock(timelines, 0, 0, 0), timelines.minute[timelines.user_offsets[1:] - 1]
        for users in np.split(np.arange(len(until)), range(USERS_AT_ONCE, len(until), USERS_AT_ONCE)):
            prompts = block.cut(users, at.history, users * 0, with_counted=True)
            drawn = continue_trajectories(at, atlas, prompts, until[users] + days * MINUTES_PER_DAY, rng)
            yield _table(at, chunk.users.gather(users[drawn.user]), drawn, feed.has_dates, feed.zone)


def _checked(days: int, seed: int, users: int = 1) -> tuple[int, int, int]:
    """As Python's own integers, since NumPy's small ones overflow."""
    are_whole = all(isinstance(number, Integral) for number in (days, seed, users))
    if not (are_whole and 1 <= days <= MAX_DAYS and seed >= 0 and users >= 1):
        raise UserError(f"Give whole numbers: --days from 1 to {MAX_DAYS}, --users from 1 and --seed from 0.")
    return int(days), int(seed), int(users)


def _table(at: CityModel, users: pl.Series, drawn: Drawn, has_dates: bool, zone: str | None) -> pl.DataFrame:
    minute = _on_the_clock(drawn.minute, zone) if zone and has_dates else drawn.minute
    return pl.DataFrame({"user": users, **time_columns(minute, has_dates)}).hstack(at.city.cells[drawn.location])


def _on_the_clock(minute: np.ndarray, zone: str) -> np.ndarray:
    """A time that the clocks skip moves on to when they land."""
    while True:
        time = pl.Series(time_columns(minute, True)["time"])
        is_skipped = time.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").is_null().to_numpy()
        if not is_skipped.any():
            return minute
        minute = np.where(is_skipped, (minute // MINUTES_PER_SLOT + 1) * MINUTES_PER_SLOT, minute)
