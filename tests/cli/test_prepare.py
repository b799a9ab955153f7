import subprocess
import sys

import pytest

from tests.data.prepare.samples import ZONE, checkins
from tests.support import run_program
from unimove_dist import prepare
from unimove_dist.cli.main import main
from unimove_dist.data.city import open_cities


@pytest.fixture
def visits(tmp_path):
    checkins().rename({"user": "who, exactly"}).write_csv(tmp_path / "visits.csv")
    return str(tmp_path / "visits.csv")


def test_the_command_and_the_function_agree(visits, tmp_path, capsys):
    options = f"--timezone {ZONE} --bbox -74.1,40.6,-73.9,40.8 --split-shares 8:1:1 --window-days 2 --cell-size 250"
    main(
        [
            "prepare",
            visits,
            "--city",
            "c",
            "--out",
            str(tmp_path / "a"),
            "--columns",
            "user=who, exactly",
            *options.split(),
        ]
    )
    same = {"bbox": (-74.1, 40.6, -73.9, 40.8), "split_shares": (8, 1, 1), "window_days": 2, "cell_size": 250}
    city = prepare(checkins(), city="c", out=tmp_path / "b", timezone=ZONE, **same)
    assert open_cities(str(tmp_path / "a"))[0].fingerprint == city.fingerprint
    assert "c: 600 rows, of which" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--city NAME"),
        ("--city c", "--columns user="),
        ("--city c missing.csv", "missing.csv does not exist"),
        ("--format unimove --window-days 2", "takes one folder"),
        ("--city c --min-visits 1", "greater than or equal to 2"),
    ],
)
def test_mistakes_exit_with_a_message(visits, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["prepare", *arguments.split(), visits, "--out", str(tmp_path / "data")])


def test_processes_add_cities_to_one_folder_at_once(visits, tmp_path):
    command = [
        sys.executable,
        "-m",
        "unimove_dist",
        "prepare",
        visits,
        "--columns",
        "user=1",
        "--out",
        tmp_path / "data",
    ]
    processes = [subprocess.Popen([*command, "--city", name], stdout=subprocess.DEVNULL) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    first, second = open_cities(str(tmp_path / "data"))
    assert first.fingerprint == second.fingerprint
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == ["a", "b"]


def test_the_commands_help_loads_no_heavy_library():
    code = "import atexit, sys; from unimove_dist.cli.main import main\n"
    code += "atexit.register(lambda: print({'numpy', 'polars', 'pydantic', 'torch'} & set(sys.modules))); main()"
    assert subprocess.check_output([sys.executable, "-c", code, "--help"], text=True).endswith("\nset()\n")


def test_the_commands_that_write_shards_do_not_import_torch(tmp_path):
    checkins().write_csv(tmp_path / "visits.csv")
    code = "import sys; from unimove_dist.cli.main import main; main(); assert 'torch' not in sys.modules"
    for command in (["simulate", "--users", 20], ["prepare", tmp_path / "visits.csv", "--city", "c"]):
        run_program(sys.executable, "-c", code, *command, "--out", tmp_path / "data")
    assert len(open_cities(str(tmp_path / "data"))) == 4
