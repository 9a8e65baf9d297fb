"""Short versions of `make soak`. They count, and time nothing."""

import os
import sys
import threading

import pytest
from soak import endurance, interrupts, scaling
from soak.layouts import LAYOUTS, check, write

import pixfeed as pf
from pixfeed._util.lazy import lazy

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("sets")
    return [write(layout, scratch / layout, 64, shards=2) for layout in LAYOUTS]


def assert_flat(first, last):
    """A thread that was joined may linger, and so may its files."""
    assert last.megabytes - first.megabytes < 8
    assert last.threads <= first.threads + 3
    assert last.handles <= first.handles + 3


def test_a_long_loop_leaks_nothing(tmp_path):
    folder = write("npz", tmp_path / "set", 1000)
    usages = endurance.one_long_loop(folder, 500_000, prefetch=4)  # or it would adapt
    assert_flat(usages[2], usages[-1])


def test_clips_of_videos_leak_nothing(tmp_path):
    usages = endurance.many_clips(tmp_path, 600)
    assert_flat(usages[2], usages[-1])


def test_dropped_loaders_leave_nothing(folders):
    assert_flat(*endurance.many_loaders(folders, rounds=3)[1:])


@needs_posix
def test_forks_while_threads_fill_a_cache(folders):
    endurance.forks(folders, len(folders))


@needs_posix
def test_a_fork_while_another_thread_takes_a_batch(folders):
    started, finish, parent = threading.Event(), threading.Event(), os.getpid()

    def wait(batch, rng):
        started.set()
        assert os.getpid() != parent or finish.wait(120)
        return batch

    loader = pf.Loader(pf.open(folders[0]), 8, transforms=[wait], threads=0)
    thread = threading.Thread(target=loader.next_batch)
    thread.start()
    assert started.wait(120)
    with endurance.in_both_halves():
        finish.set()
        check(loader.next_batch())
    thread.join()


@needs_posix
def test_a_lazy_attribute_is_computed_once_and_again_in_a_fork():
    started, finish, parent = threading.Event(), threading.Event(), os.getpid()

    class Slow:
        calls = 0

        @lazy
        def value(self):
            self.calls += 1
            started.set()
            assert os.getpid() != parent or finish.wait(120)
            return object()

    slow, found = Slow(), []
    threads = [threading.Thread(target=lambda: found.append(slow.value)) for _ in range(3)]
    for thread in threads:
        thread.start()
    assert started.wait(120)
    with endurance.in_both_halves():
        assert os.getpid() == parent or slow.value is slow.value
    finish.set()
    for thread in threads:
        thread.join()
    assert (slow.calls, found) == (1, [slow.value] * 3)


@needs_posix
@pytest.mark.parametrize("work", interrupts.WORK)
def test_ctrl_c_does_not_wait_for_a_silent_server(work, tmp_path):
    interrupts.interrupt(work, write("zip", tmp_path / "set", 1000), silent_server=True)


@pytest.mark.parametrize("grown", ["rows", "shards", "classes"])
@pytest.mark.parametrize("layout", sorted({*LAYOUTS} - {"tgz"}))
def test_ten_times_as_much_takes_at_most_ten_times_the_calls(layout, grown):
    sizes = {"rows": 120, "shards": 12 if grown == "shards" else 1, "classes": 11}
    few, many = scaling.growth(scaling.calls, layout, grown, sizes, batch_size=2)
    assert many[0] < 11 * few[0]
    assert many[1] < 1.3 * few[1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems limit memory differently")
@pytest.mark.parametrize("layout", ["tgz", "hdf5"])
def test_data_larger_than_the_memory_allowed_streams(layout):
    scaling.stream_in_a_child(layout, 1000, 150 * 10**6)
