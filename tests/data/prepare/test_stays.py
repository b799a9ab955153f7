import polars as pl
import pytest

from benchmarks.stays import check_agreement, simulate_fixes, to_trackintel
from tests.data.prepare.samples import accounted_rows
from unimove_dist import UserError
from unimove_dist.data.prepare.stays import detect_stays


@pytest.mark.parametrize(("seed", "metres", "minutes", "gap"), [(0, 100, 5, 15), (1, 40, 1, 0.22), (2, 300, 20, 90)])
def test_agrees_with_trackintel(seed, metres, minutes, gap):
    fixes = simulate_fixes(12_000, users=4, seed=seed)
    if seed == 2:  # across the antimeridian
        fixes = fixes.with_columns((pl.col("lon") - pl.col("lon").median() + 360) % 360 - 180)
    marked, theirs = to_trackintel(fixes).generate_staypoints(
        dist_threshold=metres, time_threshold=minutes, gap_threshold=gap
    )
    ours = detect_stays(fixes, metres, minutes, gap)
    assert len(ours) > 10
    check_agreement(ours, theirs)
    assert ours["fixes"].sum() == marked["staypoint_id"].count()


def test_every_fix_is_accounted_for(build):
    fixes = simulate_fixes(12_000, users=2)
    stays = detect_stays(fixes, 100, 5, 15)
    fixes_in_stays = stays["fixes"].sum()
    city = build(fixes.rename({"instant": "time"}), stays=True, keep_repeats=True, timezone="Asia/Shanghai")
    assert city.manifest.dropped == {"not in a stay": 12_000 - fixes_in_stays, "merged": fixes_in_stays - len(stays)}
    assert accounted_rows(city) == 12_000


def test_stays_in_a_second_city_are_not_lost_quietly(build):
    fixes = simulate_fixes(12_000, users=10).with_columns(pl.col("lon") + 5 * (pl.col("user") < 3))
    with pytest.raises(UserError, match="more than one city"):
        build(fixes.rename({"instant": "time"}), stays=True, timezone="Asia/Shanghai")
