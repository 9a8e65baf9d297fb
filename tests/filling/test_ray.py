"""A real Ray instance on loopback. The programs that use it are in on_ray/."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import assert_same, joined, run_python, save_image

import pixfeed as pf
from pixfeed._dataset.columns.resized import ResizedColumn

PROGRAMS = Path(__file__).parent / "on_ray"
ROWS = 72

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The environment of a program that is to use it."""
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray asks the clouds' metadata servers where it runs, reports on or off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {name: its for name, its in os.environ.items() if not name.startswith("RAY_")}
    environment |= {
        "HOME": str(home),
        "OMP_NUM_THREADS": "1",
        "PIXFEED_CACHE": str(home / "unused"),  # the workers must take the driver's
        "PIXFEED_TEST_HOSTS": str(home / "hosts"),
        "PYTHONPATH": os.pathsep.join([str(PROGRAMS), os.environ["PYTHONPATH"]]),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps it on loopback
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # or the tests beside these would starve them
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, PROGRAMS / "cluster.py"], env=environment, **pipes
    ) as ray:
        address = ray.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield environment | {"RAY_ADDRESS": address}
        listening = _addresses_listened_on(psutil.Process(ray.pid))
    assert listening - {"::1", "::ffff:127.0.0.1"} == {"127.0.0.1"}
    assert set((home / "hosts").read_text().split()) <= {"127.0.0.1", "::1", "localhost"}


def _addresses_listened_on(head):
    found = set()
    for process in head.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found |= {
                each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"
            }
    return found


@pytest.fixture
def environment(cluster, cache_folder):
    return cluster | {"PIXFEED_CACHE": str(cache_folder)}


@pytest.fixture
def run(environment, tmp_path):
    def run(*arguments, code=0):
        command = [sys.executable, *map(str, arguments)]
        options = {"env": environment, "cwd": tmp_path, "timeout": 1800}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == code, done.stderr
        return done

    return run


@pytest.fixture
def images(tmp_path):
    """Of two aspects. The red of each is its row."""
    for row in range(ROWS):
        size = (8, 24) if row % 3 else (12, 12)
        pixels = np.random.default_rng(row).integers(0, 256, (*size, 3), np.uint8)
        pixels[..., 0] = row
        save_image(tmp_path / "images" / f"{row:02}.png", pixels)
    return tmp_path / "images"


def from_the_cache_alone(data, rows, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ResizedColumn, "fetch", lambda *_: pytest.fail("a row is not cached"))
        return data.cache()[rows]


def test_a_worker_is_killed_halfway_through_a_fill_and_an_encoding(run, images, monkeypatch):
    run(PROGRAMS / "killed.py", images.parent)
    driver = int((images.parent / "driver").read_text())
    for name, mirrors in ("cache", 1), ("encode", 2):
        lines = (images.parent / f"{name}.jsonl").read_text().splitlines()
        calls = [json.loads(line) for line in lines]
        killed = int((images.parent / f"{name}.killed").read_text())
        first, *_, last = (call["process"] for call in calls if 37 in call["rows"])
        assert first == killed != last
        assert driver not in {call["process"] for call in calls}
        visits = np.bincount([row for call in calls for row in call["rows"]]) / mirrors
        assert (len(visits), visits.min(), visits.max()) == (ROWS, 1, 2)
        assert (visits == 2).sum() <= 8  # one piece

    data = pf.open(images).resize(8)
    assert_same(from_the_cache_alone(data, slice(None), monkeypatch), data[:])
    data = pf.open(images).resize([(8, 8), (4, 12)])
    latents = data.encode(None, key="half", mirrors=True, axes="NHWC")
    loaders = (pf.Loader(each, 8, transforms=[pf.Flip()]) for each in (latents, data))
    for batch, plain in zip(*loaders, strict=True):
        assert_same(batch, plain | {"image": plain["image"][:, ::2, ::2] / np.float32(2)})


def test_the_command_builds_from_a_relative_path_and_names_a_bad_row(run, images, monkeypatch):
    (images / "70.png").write_bytes(b"")
    command = "cache", "build", "images", "--resize", 6, "--ray", "--json"
    done = run("-m", "pixfeed", *command, code=1)
    assert json.loads(done.stdout)["bytes"] == (ROWS - 1) * 6 * 6 * 3
    assert "70.png" in done.stderr
    data, rows = pf.open(images).resize(6), [*range(70), 71]
    assert_same(from_the_cache_alone(data, rows, monkeypatch), data[rows])


def test_workers_index_the_shards(run, images):
    for number in range(3):
        with tarfile.open(images.parent / f"{number}.tar", "w") as tar:
            for path in sorted(images.iterdir())[24 * number : 24 * number + 24]:
                tar.add(path, path.name)
    program = """if True:
        import sys
        from pixfeed._cli.main import run
        from pixfeed._formats.images import archive
        from pixfeed._formats.images.shards import groups, scan
        archive._LARGE, scan.scan, groups._groups = 0, None, None  # in the driver only
        sys.exit(run(["index", "{0..2}.tar", "--ray", "--json"]))
    """
    assert json.loads(run("-c", program).stdout)["rows"] == ROWS


def test_arrays_travel_and_an_encoders_faults_come_back(environment, cache_folder):
    printed = run_python(
        """
        import time
        import numpy as np
        import pixfeed as pf

        pixels = np.arange(40, dtype=np.uint8).repeat(8 * 8 * 3).reshape(40, 8, 8, 3)
        data = pf.open(pixels).resize(4)
        print((data.cache(fill="ray")[:]["image"] == pixels[:, :4, :4]).all())

        def changing(pixels):
            time.sleep(0.1)
            return np.zeros((len(pixels), 1 + pixels[0, 0, 0, 0]))

        for encoder in changing, lambda pixels: np.where(pixels[:, 0, 0] == 21, np.nan, 0):
            try:
                data.encode(encoder, key=encoder.__name__, batch_size=2, fill="ray")
            except pf.DataError as error:
                print(error)
        """,
        env=environment,
    )
    same, changed, nan = printed.splitlines()
    assert same == "True"
    assert "for earlier rows" in changed
    assert nan.startswith("The encoder returned NaN or infinity for row 21.")
    descriptions = cache_folder.glob("latents/*/description.json")
    assert [json.loads(path.read_text())["key"] for path in descriptions] == ["<lambda>"]


def test_a_loader_finds_its_rank_in_ray_train(run, environment, images):
    transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse()]
    data = pf.open(images).resize(8)
    expected = joined(pf.Loader(data, 8, transforms=transforms, channels_first=True))
    # Ray Train polls the dashboard. There is none, and its usual port may be another's.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment["RAY_API_SERVER_ADDRESS"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        run(PROGRAMS / "train.py", images.parent)
    ranks = [json.loads((images.parent / f"{rank}.json").read_text()) for rank in range(2)]
    found = joined(part for step in zip(*ranks, strict=True) for part in step)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name)
