"""Shards on a real S3 server (MinIO, on loopback), and manifests that lie."""

import json
import shutil
import socket
import threading
from contextlib import ExitStack

import fsspec
import pytest

from tests.support import TINY, read_metrics, require, run_command, started, wait_for
from unimove_dist.data.cache import BlockCache
from unimove_dist.data.city import open_cities
from unimove_dist.data.manifest import sha256
from unimove_dist.errors import UserError
from unimove_dist.parallel.launch import free_port

pytestmark = pytest.mark.xdist_group("storage")


class Server:
    def __init__(self, folder):
        self.folder, self.port, self._running = folder, free_port(), ExitStack()

    def start(self):
        settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "not-a-secret", "MINIO_UPDATE": "off"}
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self.folder]
        process = self._running.enter_context(
            started(*command, env=settings | {"MINIO_BROWSER": "off", "HOME": str(self.folder)})
        )
        wait_for(self._answers, process)

    def stop(self):
        self._running.close()

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="module")
def server(data, tmp_path_factory):
    require(shutil.which("minio"), "the MinIO server (`minio`) is not installed")
    server = Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "tester")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-secret")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        server.start()
        try:
            files = fsspec.filesystem("s3")
            files.mkdir("mobility")
            files.put(f"{data}/", "mobility/shards/", recursive=True)
            yield server
        finally:
            server.stop()


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UNIMOVE_CACHE_DIR", str(tmp_path))
    return tmp_path / "unimove-blocks"


def test_training_from_s3_matches_training_from_disk(server, trained, tmp_path, cache_folder):
    settings = ["train.steps=30", "train.learning_rate=0.01"]
    run_command("train", "--data", "s3://mobility/shards", "--out", tmp_path / "run", *TINY, *settings)
    assert [e["loss"] for e in read_metrics(tmp_path / "run")] == [e["loss"] for e in read_metrics(trained)]
    assert any(cache_folder.iterdir()) and cache_folder.stat().st_mode & 0o077 == 0


def test_cached_blocks_need_no_server_and_others_outlast_an_outage(server, cities):
    remote = open_cities("s3://mobility/shards")[0]
    cached, fresh = (remote.manifest.splits[split][0] for split in ("train", "test"))
    remote.read_block(cached)
    files = fsspec.filesystem("s3", config_kwargs={"retries": {"total_max_attempts": 1}})
    files.retries, remote.storage._files = 1, files  # so that only our own retries can save the read
    server.stop()
    assert (remote.read_block(cached).location == cities[0].read_block(cached).location).all()
    restart = threading.Timer(1.5, server.start)
    restart.start()
    assert (remote.read_block(fresh).location == cities[0].read_block(fresh).location).all()
    restart.join()


def test_a_damaged_object_and_a_missing_bucket_are_named(server, data):
    files = fsspec.filesystem("s3")
    files.put(f"{data}/sim0/", "mobility/damaged/sim0/", recursive=True)
    files.pipe("mobility/damaged/sim0/val-00000.tar", bytes((data / "sim0/val-00000.tar").stat().st_size))
    with pytest.raises(UserError, match=r"s3://mobility/damaged/sim0/val-00000\.tar is damaged"):
        open_cities("s3://mobility/damaged")[0].verify()
    with pytest.raises(UserError, match="s3://absent holds no prepared city"):
        open_cities("s3://absent")


def test_a_request_that_fails_once_does_not_lose_a_city(data, monkeypatch):
    files, failed = fsspec.filesystem("memory"), []
    files.put(f"{data}/", "/flaky/", recursive=True)

    def failing_once(method):
        def request(path, **options):
            if "sim1" in path and not failed:
                failed.append(path)
                raise ConnectionResetError
            return method(path, **options)

        return request

    for name in ("ls", "info"):
        monkeypatch.setattr(files, name, failing_once(getattr(files, name)))
    assert [city.name for city in open_cities("memory://flaky")] == ["sim0", "sim1", "sim2"] and failed


def test_the_cache_stays_under_its_limit_and_drops_damaged_entries(cache_folder, monkeypatch):
    monkeypatch.setenv("UNIMOVE_CACHE_GB", "0.0001")
    cache, blocks = BlockCache(), [bytes([index]) * 1000 for index in range(250)]
    for block in blocks:
        cache.put(sha256(block), block)
        assert sum(path.stat().st_size for path in cache_folder.iterdir()) <= 100_000
    assert cache.get(sha256(blocks[0])) is None and cache.get(sha256(blocks[-1])) == blocks[-1]
    (cache_folder / sha256(blocks[-1])).write_bytes(b"rotten")
    assert cache.get(sha256(blocks[-1])) is None


@pytest.mark.parametrize("name", ["pipe:touch ran", "../sim1/train-00000.tar", "/train.tar", "s3://other/train.tar"])
def test_a_manifest_can_name_only_files_beside_it(data, tmp_path, name):
    path = shutil.copytree(data / "sim0", tmp_path / "sim0") / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["splits"]["train"][0]["file"] = name
    path.write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=r"is not valid \(splits\.train\.0\.file"):
        open_cities(str(tmp_path))


def test_linked_cities_and_odd_folder_names_open(data, tmp_path):
    folder = tmp_path / "a [b] {c,d} $HOME :: *"
    folder.mkdir()
    (folder / "linked").symlink_to(data / "sim0")
    shutil.copytree(
        data / "sim1", folder / "copied", copy_function=lambda source, target: (folder / target).symlink_to(source)
    )
    opened = open_cities(str(folder))
    for city in opened:
        city.verify()
    assert [city.name for city in opened] == ["copied", "linked"]
