"""Large tables of selections, buckets and weights are mapped, and shared between processes."""

import gc
import tracemalloc

import numpy as np
from support import run_python

import pixfeed as pf
from pixfeed._io import shared

ROWS = 1_200_000


def tables(cache_folder):
    return [path for path in (cache_folder / "tables").glob("*") if not path.suffix]


def planned_loader():
    sizes = [(5, 5), (5, 6), (6, 5)]
    parts = [pf.open(np.broadcast_to(np.uint8(0), (ROWS // 3, *size, 1))) for size in sizes]
    data = pf.concat([parts[0].resize(sizes), *parts[1:]]).select(np.arange(ROWS) % 7 > 0)
    return pf.Loader(data, 32, plan=pf.Weighted(by=np.arange(len(data)) % 10))


def rows_of(loader):
    return [loader.at(position)["index"].tolist() for position in range(0, 3200, 32)]


def test_a_plan_holds_no_private_table_and_gives_the_same_rows(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shared, "_SMALLEST", np.inf)
        expected = rows_of(planned_loader())
    tracemalloc.start()
    loader = planned_loader()
    assert rows_of(loader) == expected
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 10 * ROWS  # the array that was given as by= takes 7 of these


def test_processes_map_one_file_which_goes_with_its_last_use(cache_folder):
    array = shared.shared(np.arange(100_000))
    [path] = tables(cache_folder)
    code = """
        import sys, numpy as np
        from pixfeed._io.shared import shared
        array = shared(np.arange(100_000))
        assert sys.argv[1] in open("/proc/self/maps").read()
    """
    run_python(code, f"{path.stat().st_ino} ")
    assert np.array_equal(array, np.arange(100_000))
    del array
    assert list((cache_folder / "tables").iterdir()) == []


def test_a_damaged_file_or_an_unwritable_folder_changes_nothing(cache_folder, monkeypatch):
    first = shared.shared(np.arange(100_000))
    with tables(cache_folder)[0].open("r+b") as file:
        file.write(b"damage")
    assert np.array_equal(shared.shared(np.arange(100_000)), np.arange(100_000))
    del first
    monkeypatch.setenv("PIXFEED_CACHE", "/dev/null/cache")
    assert np.array_equal(shared.shared(np.arange(100_000)), np.arange(100_000))
