"""The model's answers for a feed of visits, a table at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from numbers import Integral

import numpy as np
import polars as pl
import torch
from threadpoolctl import ThreadpoolController

from unimove_dist.data.batch import Batch
from unimove_dist.data.prepare.threads import count_workers, map_ahead
from unimove_dist.errors import UserError
from unimove_dist.evaluation.ranking import best_locations
from unimove_dist.inference.reading import Chunk, VisitFeed, time_columns
from unimove_dist.inference.sequences import batches, open_ended
from unimove_dist.inference.trained import CityModel
from unimove_dist.model.inputs import Inputs
from unimove_dist.model.prediction import Prediction

MAX_TOP_K = 10_000
_ROWS_PER_TABLE = 1_000_000


def next_locations(at: CityModel, feed: VisitFeed, top_k: int) -> Iterator[pl.DataFrame]:
    """A user without a usable visit gets the city's most visited locations."""
    if not (isinstance(top_k, Integral) and 1 <= top_k <= MAX_TOP_K):
        raise UserError(f"--top-k must be a whole number from 1 to {MAX_TOP_K:,}.")
    top_k = min(int(top_k), len(at.keys))

    def table(users: pl.Series, rows: np.ndarray, probability: np.ndarray, visits: np.ndarray) -> pl.DataFrame:
        index = np.arange(len(users)).repeat(top_k)
        ranks = pl.DataFrame({"user": users[index], "rank": np.tile(np.arange(1, top_k + 1), len(users))})
        figures = pl.DataFrame({"probability": probability.ravel(), "visits_seen": visits[index]})
        return ranks.hstack(at.city.cells[rows.ravel()]).hstack(figures)

    def best_of(chunk: Chunk, prediction: Prediction) -> pl.DataFrame:
        inputs = prediction.inputs
        parts = [best_locations(logs, top_k) for _, logs in prediction.log_probabilities(inputs.spans[0], at.keys)]
        best, logs = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
        return table(chunk.users[inputs.batch.user], best.numpy(), logs.exp().numpy(), inputs.target_in_view)

    for chunk in feed:
        yield from _for_each_batch(best_of, at, chunk, only_next=True)
    for start in range(0, len(feed.without_visits), step := _ROWS_PER_TABLE // top_k):
        users, shares = feed.without_visits[start : start + step], popularity(at)
        rows = np.tile(np.argsort(-shares, kind="stable")[:top_k], len(users))
        yield table(users, rows, shares[rows].astype(np.float32), np.zeros(len(users), np.int64))


def surprises(at: CityModel, feed: VisitFeed) -> Iterator[pl.DataFrame]:
    """A visit outside the candidates is taken to be as unlikely as the least likely of them."""

    def surprise_of(_: Chunk, prediction: Prediction) -> np.ndarray:
        target = prediction.inputs.target
        found = torch.empty_like(target, dtype=torch.float32)
        for rows, logs in prediction.log_probabilities(prediction.inputs.spans[0], at.keys):
            own = logs.gather(1, target[rows, None].clamp(min=0))[:, 0]
            own[target[rows] < 0] = logs[target[rows] < 0].amin(1)
            found[rows] = -own
        return found.cpu().numpy()

    for chunk in feed:
        visits, found = chunk.visits, _for_each_batch(surprise_of, at, chunk, only_next=False)
        surprise = np.full(len(visits.user), np.nan, np.float32)
        surprise[np.diff(visits.user, prepend=-1) == 0] = np.concatenate(list(found))
        table = pl.DataFrame({"user": chunk.users[visits.user], **time_columns(visits.minute, feed.has_dates)})
        yield table.hstack(chunk.cells[visits.location]).with_columns(
            surprise=pl.Series(surprise, nan_to_null=True), is_known=visits.location < len(at.keys)
        )


def trajectory_states(at: CityModel, feed: VisitFeed) -> Iterator[pl.DataFrame]:
    def state_of(chunk: Chunk, prediction: Prediction) -> pl.DataFrame:
        users = chunk.users[prediction.inputs.batch.user]
        return pl.DataFrame({"user": users, "embedding": prediction.state.cpu().numpy()})

    for chunk in feed:
        yield from _for_each_batch(state_of, at, chunk, only_next=True)


def popularity(at: CityModel) -> np.ndarray:
    """Each candidate's share of the training users' places. Even, in a city without training visits."""
    visitors = at.city.locations.visitors[: len(at.keys)]
    return visitors / visitors.sum() if visitors.any() else np.full(len(visitors), 1 / len(visitors))


def _for_each_batch[Result](
    answer: Callable[[Chunk, Prediction], Result], at: CityModel, chunk: Chunk, only_next: bool
) -> Iterator[Result]:
    """Cores do better on a batch each than on sharing every small step of one."""
    threads = max(torch.get_num_threads() // count_workers(), 1)
    with _own_threads(threads):
        atlas = at.atlas.with_new_rows(chunk.new_metres)

    @torch.inference_mode()
    def work(batch: Batch) -> Result:
        with _own_threads(threads):
            return answer(chunk, at.model(Inputs(batch, atlas, only_next=only_next)))

    return map_ahead(work, batches(open_ended(chunk.visits, at.city.options, only_next), at.history))


def _own_threads(count: int) -> AbstractContextManager[object]:
    """For this thread alone. `torch.set_num_threads` would reach the caller's others, and empties oneDNN's cache."""
    torch.get_num_threads()  # a new thread takes torch's setting at its first call
    return _openmp().limit(limits=count)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
