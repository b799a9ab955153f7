import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from unimove_dist.data.windows import cut_windows


def slow_windows(users, days, min_visits, stride):
    found, offset = [], 0
    for user, minutes in enumerate(users):
        day = [minute // 1440 for minute in minutes]
        covered = 0
        for opens in range(day[0], day[-1] + 1, stride):
            inside = [offset + index for index, value in enumerate(day) if opens <= value < opens + days]
            if len(inside) >= min_visits and inside[-1] >= covered:
                found.append([user, inside[0], max(inside[0] + 1, covered), inside[-1] + 1])
                covered = inside[-1] + 1
        offset += len(minutes)
    return found


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    users=st.lists(st.lists(st.integers(0, 20 * 1440), min_size=1, max_size=30).map(sorted), max_size=4),
    spans=st.lists(st.integers(1, 7), min_size=2, max_size=2).map(sorted),
    min_visits=st.integers(2, 6),
)
def test_matches_a_plain_loop(users, spans, min_visits):
    stride, days = spans
    user = np.repeat(np.arange(len(users)), [len(minutes) for minutes in users] or 0)
    minute = np.array([minute for minutes in users for minute in minutes], np.int32)
    assert cut_windows(user, minute, days, min_visits, stride).tolist() == slow_windows(users, days, min_visits, stride)


def test_a_clock_put_back_across_midnight_does_not_reopen_a_window():
    minute = np.array([100, 1430, 1445, 1400, 1500])
    assert cut_windows(np.zeros(5, int), minute, days=1, min_visits=2).tolist() == [[0, 0, 1, 2], [0, 2, 3, 5]]
