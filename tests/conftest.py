import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "pixfeed",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("pixfeed")

ROOT = Path(__file__).parent.parent
os.environ["PYTHONPATH"] = str(ROOT / "src")  # child processes test this same code
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "JAX_PLATFORMS": "cpu"}
os.environ |= {  # no library reports usage, asks a cloud about its host, or leaves loopback
    "AWS_EC2_METADATA_DISABLED": "true",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "NO_GCE_CHECK": "true",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TPU_SKIP_MDS_QUERY": "1",
}
os.environ["PIXFEED_MIRROR"] = "off"  # a test that downloads names a server of its own


FRAMEWORKS = "torch", "jax", "tensorflow", "ray", "diffusers", "datasets", "lightning"


class WithoutFrameworks(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in FRAMEWORKS else super().find_spec(name, path, target)


def pytest_addoption(parser):
    parser.addoption("--no-frameworks", action="store_true", help="skip the tests that need one")


def pytest_configure(config):
    if config.getoption("--no-frameworks"):
        sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutFrameworks


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test has a cache of its own, and is the only rank."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PIXFEED_CACHE", str(folder))
    for name in "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE":
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture(scope="session")
def real():
    """The folder of files that other people's tools wrote. It is not part of this repository."""
    folder = Path(os.environ.get("PIXFEED_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real test files are absent; PIXFEED_TEST_DATA can name their folder")
    return folder


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(0, 256, (50, 6, 9, 3), np.uint8)
