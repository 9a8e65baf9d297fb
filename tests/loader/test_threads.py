import gc
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, joined, random_pixels, run_python

import pixfeed as pf

DATA = pf.open(random_pixels(40, 64, 64, 3))


@pytest.fixture
def workers():
    """Gives the threads that this test has started and that still run."""
    pf.Loader(DATA, 4).at(0)  # a thread that is compiling takes long to stop
    before = set(threading.enumerate())
    return lambda: set(threading.enumerate()) - before


def test_batches_keep_their_order_whichever_is_ready_first():
    later_is_done = threading.Event()

    def hold_back(batch, rng):
        if rng.position[0] == 0:
            assert later_is_done.wait(60)
        if rng.position[0] == 8:
            later_is_done.set()
        return batch

    found = joined(pf.Loader(DATA, 4, transforms=[hold_back], threads=3))
    assert_same(found, joined(pf.Loader(DATA, 4, threads=0)))


def test_prefetching_runs_on_into_the_next_epoch():
    made, next_epoch = [], threading.Event()

    def watch(batch, rng):
        made.append(int(rng.position[0]))
        if rng.position[0] == 40:
            next_epoch.set()
        return batch

    loader = pf.Loader(DATA, 16, transforms=[watch], threads=1, prefetch=2)
    list(loader)
    assert next_epoch.wait(60)
    list(loader)
    assert made[:6] == [0, 16, 32, 40, 56, 72]


@pytest.mark.parametrize("threads", [0, 3])
def test_an_error_is_raised_at_its_own_batch_and_skips_nothing(threads, workers):
    broken = True

    def fail(batch, rng):
        if broken and rng.position[0] == 12:
            raise KeyError("mine")
        return batch

    loader = pf.Loader(DATA, 4, transforms=[fail], threads=threads, prefetch=8)
    running = iter(loader)
    for position in 0, 4, 8:
        assert_same(next(running), loader.at(position))
    with pytest.raises(KeyError, match=r"(?s)mine.*loader\.at\(12\)"):
        next(running)
    assert loader.position == 12
    assert not workers()
    broken = False
    assert_same(next(running), loader.at(12))


def test_stop_iteration_in_a_transform_does_not_end_the_epoch():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(pf.Loader(DATA, 4, transforms=[lambda batch, rng: next(iter(()))]))


def test_breaking_out_stops_the_threads(workers):
    loader = pf.Loader(DATA, 4, threads=3)
    for _ in loader:
        assert len(workers()) == 3
        break
    assert not workers()


def test_dropping_a_loader_stops_the_threads(workers):
    loader = pf.Loader(DATA, 4, threads=3)
    list(loader)
    assert workers()
    del loader
    assert not workers()


def test_a_loader_in_a_cycle_with_its_transform_is_collected(workers):
    class Trainer:
        def transform(self, batch, rng):
            return batch

    trainer = Trainer()
    trainer.loader = pf.Loader(DATA, 4, transforms=[trainer.transform])
    list(trainer.loader)
    del trainer
    for _ in range(600):
        gc.collect()
        if not workers():
            break
        time.sleep(0.05)
    assert not workers()


def test_an_iterator_keeps_its_loader_alive():
    running = iter(pf.Loader(DATA, 4))
    gc.collect()
    assert len(list(running)) == 10


def test_with_stops_even_slow_threads(workers):
    def slow(batch, rng):
        time.sleep(0.7 * (rng.position[0] == 4))
        return batch

    with pf.Loader(DATA, 4, transforms=[slow], threads=2) as loader:
        running = iter(loader)
        next(running)
    assert not workers()
    assert list(running) == []
    assert_same(next(iter(loader)), loader.at(40))


PROGRAM = """
    import numpy as np, pixfeed as pf, sys, threading
    data = pf.open(np.zeros((1000, 64, 64, 3), np.uint8))
    transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse()]
    loader = pf.Loader(data, 64, transforms=transforms, endless=True, threads=4)
"""


# The interpreter clears the globals of modules that something still holds, as torch does.
HOLD_MODULES = "sys.held = list(sys.modules.values())\n"


@pytest.mark.parametrize("setup", ["", HOLD_MODULES], ids=["plain", "modules held"])
def test_the_interpreter_exits_cleanly_while_threads_work(setup):
    code = textwrap.dedent(PROGRAM) + setup + "sys.running = iter(loader)\nnext(sys.running)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("body", ["pass", "threading.Event().wait(60)"])
def test_ctrl_c_leaves_nothing_running(body):
    code = f"""{PROGRAM}
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for step, batch in enumerate(loader):
            if step == 0:
                print("ready", flush=True)
            {body}
    except KeyboardInterrupt:
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                thread.join(30)
        print(threading.active_count())
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[0] == "1\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_running_loop_goes_on_in_both_halves_of_a_fork():
    code = f"""{PROGRAM}
    import hashlib, os
    running = iter(loader)
    next(running)
    child = os.fork()
    found = [hashlib.md5(next(running)["noise"]).hexdigest() for _ in range(10)]
    if child:
        os.waitpid(child, 0)
    print(found[-1], hashlib.md5(loader.at(640)["noise"]).hexdigest())
    """
    found = run_python(code).split()
    assert len(found) == 4
    assert len(set(found)) == 1


def test_two_loaders_share_a_dataset():
    pairs = list(zip(pf.Loader(DATA, 4), pf.Loader(DATA, 4), strict=True))
    for first, second in pairs:
        assert_same(first, second)
        assert not np.shares_memory(first["image"], second["image"])


@pytest.mark.parametrize("threads", [0, 2])
def test_threads_that_share_an_iterator_get_each_batch_once(threads):
    running = iter(pf.Loader(DATA, 1, threads=threads))
    with ThreadPoolExecutor(3) as pool:
        parts = pool.map(lambda _: [int(batch["index"][0]) for batch in running], range(3))
        assert sorted(row for part in parts for row in part) == list(range(40))


def test_closing_from_another_thread_ends_the_loop(workers):
    def consume(loader, started):
        for _ in loader:
            started.set()

    for _ in range(150):
        loader, started = pf.Loader(DATA, 1, endless=True, threads=1), threading.Event()
        consumer = threading.Thread(target=consume, args=(loader, started), daemon=True)
        consumer.start()
        assert started.wait(60)
        loader.close()
        consumer.join(60)
        assert not consumer.is_alive()
