import importlib.util
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from support import run_python

import pixfeed as pf
from pixfeed._kernels.jit import kernel


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Declares a kernel as a new process would. Gives its result, and whether it was loaded."""
    (tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")

    def run():
        spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "doubling", module)
        spec.loader.exec_module(module)
        double = kernel(np.int64)(module.double)
        return double(21), bool(double._compiled.stats.cache_hits)

    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return run


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: bytes(len(data))])
@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi"])
def test_a_damaged_kernel_cache_costs_one_compilation(start, tmp_path, pattern, damage):
    assert [start(), start()] == [(42, False), (42, True)]
    [path] = tmp_path.rglob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert [start(), start()] == [(42, False), (42, True)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX's modes")
@pytest.mark.parametrize("home", ["writable", "read-only"])
def test_a_read_only_installation_works(home):
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import numba, numpy as np, pixfeed as pf
        from failures.children import drop_privileges
        assert pf.__file__.startswith(sys.argv[1])
        data = pf.open(np.zeros((10, 1, 1), np.uint8))
        pf.Loader, numba.njit(lambda x: x)(1)  # Python itself may be out of the other user's reach
        drop_privileges()
        print(sorted(pf.Loader(data, 10, threads=0).at(0)["index"].tolist()))
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(pf.__file__).parent, folder / "pixfeed", ignore=ignored)
        for path in folder, *folder.rglob("*"):
            path.chmod(0o555)
        folder.chmod(0o777 if home == "writable" else 0o555)
        settings = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
        settings |= {"HOME": name, "XDG_CACHE_HOME": name, "PYTHONDONTWRITEBYTECODE": "1"}
        found = run_python(code, name, env=settings, cwd=Path(__file__).parent.parent)
        assert found == f"{list(range(10))}\n"
        assert any(folder.rglob("*.nbc")) == (home == "writable")
        assert not any(folder.glob("pixfeed/**/*.nbc"))


def test_opening_and_splitting_do_not_wait_for_numba(tmp_path):
    code = """
        import sys, numpy as np, pixfeed as pf
        np.save(sys.argv[1], np.zeros((10, 8, 8), np.uint8))
        pf.open(sys.argv[1]).split(2)
        print("numba" in sys.modules)
    """
    assert run_python(code, tmp_path / "a.npy") == "False\n"


COUNTING_COMPILATIONS = """
    import sys, time
    sys.path.insert(0, sys.argv[1])
    import numba, numpy as np
    from failures.children import drop_privileges
    from numba.core import event
    from pixfeed._kernels.jit import kernel
    from doubling import double

    class Counter(event.Listener):
        def on_start(self, _):
            print("compiled")
            time.sleep(1)  # so that the other processes arrive meanwhile
        def on_end(self, _):
            pass

    kernel(np.int64)(lambda x: x)(1)  # Python itself may be out of the other user's reach
    if sys.argv[2:]:
        drop_privileges()
    event.register("numba:compile", Counter())
    assert kernel(np.int64)(double)(21) == 42
"""


@pytest.fixture
def installation():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        Path(name, "doubling.py").write_text("def double(x):\n    return 2 * x\n")
        settings = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
        settings |= {"HOME": name, "XDG_CACHE_HOME": name}
        options = {"env": settings, "cwd": Path(__file__).parent.parent}
        yield Path(name), lambda *more: run_python(COUNTING_COMPILATIONS, name, *more, **options)


def test_ranks_that_start_cold_compile_a_kernel_once(installation):
    _, run = installation
    with ThreadPoolExecutor(3) as pool:
        assert "".join(pool.map(lambda _: run(), range(3))) == "compiled\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX's modes")
def test_a_read_only_installation_uses_the_kernels_in_it(installation):
    folder, run = installation
    assert run() == "compiled\n"
    for path in folder, *folder.rglob("*"):
        path.chmod(0o555)
    assert run("as another user") == ""
