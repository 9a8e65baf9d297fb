from support import run_python

FIRST_BATCH = """
    import numpy as np, pixfeed as pf
    print(pf.Loader(pf.open(np.zeros((10, 1, 1), np.uint8)), 10).at(0)["index"].tolist())
"""


def test_a_damaged_kernel_cache_is_not_fatal(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    expected = run_python(FIRST_BATCH)
    compiled = list(tmp_path.rglob("*.nbc"))
    assert compiled
    for path in compiled:
        path.write_bytes(path.read_bytes()[:100])
    assert run_python(FIRST_BATCH) == expected


def test_opening_and_splitting_do_not_wait_for_numba(tmp_path):
    code = """
        import sys, numpy as np, pixfeed as pf
        np.save(sys.argv[1], np.zeros((10, 8, 8), np.uint8))
        pf.open(sys.argv[1]).split(2)
        print("numba" in sys.modules)
    """
    assert run_python(code, tmp_path / "a.npy") == "False\n"
