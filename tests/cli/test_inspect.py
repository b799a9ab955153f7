import json

import polars as pl
import pytest

from tests.data.prepare.samples import checkins, walk
from unimove_dist import prepare
from unimove_dist.cli.city_plot import visits_by_hour
from unimove_dist.cli.main import main


def test_json_accounts_for_every_row(tmp_path, capsys):
    prepare(checkins(), city="c", out=tmp_path)
    main(["inspect", str(tmp_path), "--json"])
    city = json.loads(capsys.readouterr().out)["cities"]["c"]
    assert sum(split["visits"] for split in city["splits"].values()) + sum(city["dropped"].values()) == 600


def test_notes_explain_losses(tmp_path, capsys):
    prepare(checkins(users=50).with_columns(category=pl.lit("Yatai")), city="c", out=tmp_path)
    main(["inspect", str(tmp_path)])
    output = capsys.readouterr().out
    for note in ("window too short (expected", "--window-days 12", "unmapped POIs", "'yatai'", "taken as local"):
        assert note in output


def test_a_damaged_shard_is_named(tmp_path):
    prepare(checkins(), city="c", out=tmp_path)
    shard = tmp_path / "c/val-00000.tar"
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(SystemExit, match=r"val-00000\.tar is damaged"):
        main(["inspect", str(tmp_path)])


def test_plot(tmp_path):
    data = tmp_path / "data"
    city = prepare(
        walk(["2024-01-01 08:00", "2024-01-02 08:30", "2024-01-02 20:00"]), city="_a", out=data, min_visits=2
    )
    assert {hour: count for hour, count in enumerate(visits_by_hour(city)) if count} == {8: 2, 20: 1}
    prepare(pois=checkins(), city="no visits", out=data)
    prepare(checkins().drop("lat", "lon"), city="no positions", out=data, own_locations=True)
    main(["inspect", str(data), "--plot", str(tmp_path / "cities.svg")])
    assert all(f"{name}: " in (tmp_path / "cities.svg").read_text() for name in ("_a", "no visits", "no positions"))
    with pytest.raises(SystemExit, match="must end in"):
        main(["inspect", str(data), "--plot", str(tmp_path / "cities.txt")])
