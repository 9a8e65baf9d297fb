"""Containers have 64 MB of /dev/shm, and datasets are often read-only."""

import json
import sys

import pytest
from formats.test_every_format import WRITERS
from support import run_python

PROGRAM = """
    import json, os, sys
    from pathlib import Path

    def watch(event, arguments):
        is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
        if is_writing or event in ("os.mkdir", "os.rename", "os.remove", "os.utime"):
            written.add(str(arguments[0]))

    written, kept = set(), []
    sys.addaudithook(watch)
    import pixfeed as pf

    for source in Path(sys.argv[1]).iterdir():
        cached = pf.open(source).resize(pf.Buckets(area=512 * 512)).cache(fill="threads")
        latents = cached.encode(lambda pixels: pixels[:, ::8, ::8] / 2, key="toy", axes="NHWC")
        loaders = [pf.Loader(data, 4, threads=2, endless=True) for data in (cached, latents)]
        kept += [(loader, next(iter(loader))["image"]) for loader in loaders]
    kept += [(None, loaders[0].next_batch()["image"]) for _ in range(24)]

    size, maps = sum(batch.nbytes for _, batch in kept), Path("/proc/self/maps").read_text()
    print(json.dumps([size, maps, sorted(written)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_shared_memory_is_used_and_the_data_is_only_read(tmp_path, cache_folder):
    def state():  # the modes do not stop root, but any change moves these times
        return {path: path.stat().st_ctime_ns for path in [tmp_path, *tmp_path.rglob("*")]}

    for kind in "folder", "zip", "tar", "npz", "hdf5", "tfrecord":
        (tmp_path / kind).mkdir()
        WRITERS[kind](tmp_path / kind / "a", range(4))
    for path in state():
        path.chmod(0o555)
    before = state()
    size, maps, written = json.loads(run_python(PROGRAM, tmp_path))
    assert state() == before
    assert size > 64 << 20
    assert str(cache_folder) in maps
    assert "/dev/shm" not in maps
    assert [path for path in written if path.startswith(str(cache_folder))]
    assert not [path for path in written if path.startswith(("/dev/shm", str(tmp_path)))]
