"""Writers of one cached file, where the lock fails them."""

import os
import threading

import filelock
from support import run_python

from pixfeed._io import locks
from pixfeed._io.cache_folder import stored


def files_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix != ".lock")


def test_nobody_waits_for_ever_for_a_dead_node(cache_folder, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE", 0.05)
    (cache_folder / "index").mkdir()
    with filelock.FileLock(cache_folder / "index/a.lock"):
        assert stored("index/a", lambda out: out.write(b"whole")).read_bytes() == b"whole"


def test_racing_writers_do_not_mix_their_bytes(cache_folder, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE", 0)  # nobody takes the lock
    both, paths = threading.Barrier(2, timeout=20), []

    def write(out):
        for _ in range(3):
            out.write(threading.current_thread().name.encode())
            out.flush()
            both.wait()

    def store():
        paths.append(stored("index/a", write))

    threads = [threading.Thread(target=store, name=name) for name in "xy"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [path.read_bytes() for path in paths] in ([b"xxx"] * 2, [b"yyy"] * 2)
    assert files_in(cache_folder / "index") == ["a"]


def test_a_killed_writers_file_is_removed_but_not_another_machines(cache_folder):
    run_python(
        """
        import os
        from pixfeed._io.cache_folder import stored
        stored("index/a", lambda out: os._exit(0))
        """
    )
    assert len(files_in(cache_folder / "index")) == 1
    elsewhere = f"a.{'0' * 16}.partial"
    (cache_folder / "index" / elsewhere).touch()
    stored("index/a", lambda out: out.write(os.urandom(4)))
    assert files_in(cache_folder / "index") == ["a", elsewhere]
