"""The ordered map on threads, which the Loader's prefetching also uses."""

import itertools
import threading
import time

import pytest

from pixfeed._util.threads import StoppedError, check_wanted, ordered_map


def wait_for_cancellation():
    for _ in range(6000):
        check_wanted()
        time.sleep(0.01)


@pytest.mark.parametrize("threads", [0, 1, 3])
@pytest.mark.parametrize("items", [[], [None, 0, None], list(range(50))])
def test_it_equals_map(items, threads):
    assert list(ordered_map(repr, items, threads)) == list(map(repr, items))


def test_it_starts_at_the_first_next_and_stays_within_its_depth():
    items = itertools.count()
    results = ordered_map(abs, items, threads=2, depth=3)
    assert next(items) == 0
    assert next(results) == 1
    assert next(items) == 5
    results.close()


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_an_error_comes_at_its_own_item_and_leaves_no_thread(threads, raised, seen):
    def work(item):
        if item == 2:
            raise raised
        return item

    before = set(threading.enumerate())
    results = ordered_map(work, range(9), threads)
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(seen):
        next(results)
    assert set(threading.enumerate()) <= before


def test_dropping_it_cancels_the_tasks_of_a_nested_map():
    started, cancelled = threading.Event(), []

    def inner(item):
        started.set()
        try:
            wait_for_cancellation()
        except StoppedError:
            cancelled.append(item)
            raise

    results = ordered_map(lambda n: list(ordered_map(inner, range(n), 1)), [0, 1], 2)
    assert next(results) == []
    assert started.wait(60)
    del results
    assert cancelled == [0]
