"""Other systems, as far as this one can pose as them."""

from soak.children import child_environment
from soak.layouts import write
from support import run_python


def test_every_call_that_macos_or_windows_lacks_has_a_fallback(tmp_path):
    code = """
        import ctypes, os, pathlib, sys
        import numba, numpy as np, pixfeed._util.cores, pixfeed._io.mapping, pixfeed._io.mounts

        for name in "sched_getaffinity pread pwrite posix_fallocate O_CLOEXEC O_DSYNC".split():
            vars(os).pop(name, None)
        pixfeed._util.cores._MEMBERSHIPS = pixfeed._io.mounts._TABLE = pathlib.Path("absent")

        class Library(ctypes.CDLL):
            def __init__(self, name, *arguments, **options):
                os.fspath(name)  # Windows has no library that stands for the whole process
                super().__init__(name, *arguments, **options)

        ctypes.CDLL = Library
        import pixfeed as pf
        from soak.layouts import check

        parts = [pf.open(folder) for folder in sys.argv[1:]]
        for data in [*parts, pf.concat([part.cache() for part in parts])] * 2:
            batches = list(pf.Loader(data, 8))
            for batch in batches:
                check(batch)
            print(len(batches))
    """
    folders = [write(layout, tmp_path / layout, 16, 2) for layout in ("folder", "zip", "npz")]
    assert run_python(code, *folders, env=child_environment()).split() == ["2", "2", "2", "6"] * 2
