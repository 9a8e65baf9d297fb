"""How fast a Loader is, and where its time goes."""

import functools
import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NamedTuple

from pixfeed._loader.loader import Loader
from pixfeed._transforms.base import Batch
from pixfeed._util.progress import progress

# A function belongs to the stage of its module: the first that fits. Others take their caller's.
_STAGES = {
    "resize": ("_image.resizing", "_image.crops"),
    "decode": ("_transforms.lazy.encoded", "_image"),
    "generate": ("_catalog.generated",),
    "read": ("_io", "_dataset.cache", "_dataset.columns", "_transforms.lazy.sources"),
    "transform": ("_transforms",),
}
STAGES = "read", "decode", "generate", "resize", "transform", "other"


class Rate(NamedTuple):
    samples: int
    seconds: float
    cpu_seconds: float  # of all threads
    waited: float  # seconds for which the loop had no batch


def measure_rate(loader: Loader, seconds: float, step: float = 0.0) -> Rate:
    """Streams, sleeping for `step` seconds after each batch.

    The clock starts before the threads do, so no batch is counted that was made before it.
    """
    samples, elapsed, waited = 0, 0.0, loader.waited
    with loader, progress("Streaming", seconds) as advance:
        start, cpu_start = time.perf_counter(), time.process_time()
        for batch in _forever(loader):
            samples += len(batch["index"])
            if step:
                time.sleep(step)
            before, elapsed = elapsed, time.perf_counter() - start
            if elapsed >= seconds:
                break
            advance(elapsed - before)
        return Rate(samples, elapsed, time.process_time() - cpu_start, loader.waited - waited)


def measure_stages(loader: Loader, seconds: float) -> dict[str, float]:
    """Each stage's share of the time. The loader must have no threads, which are not followed."""
    clock, batches = _StageClock(), _forever(loader)
    end = time.perf_counter() + seconds
    with progress("Timing the stages"):
        while not clock.spent or time.perf_counter() < end:
            clock.run(batches.__next__)
    return {each: clock.spent[each] / clock.spent.total() for each in STAGES if clock.spent[each]}


def _forever(loader: Loader) -> Iterator[Batch]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


class _StageClock:
    """Charges the time between calls and returns to stages, less that of its own bookkeeping."""

    def __init__(self) -> None:
        self.spent = Counter[str]()  # nanoseconds

    def run(self, work: Callable[[], object]) -> None:
        stack, spent, now = ["other"], self.spent, time.perf_counter_ns
        since = 0

        def on_event(frame: FrameType, event: str, _: object) -> None:
            nonlocal since
            elapsed = now() - since
            spent[stack[-1]] += elapsed
            if event == "call":
                stage = _stage_of(frame.f_globals.get("__name__"), frame.f_code.co_name)
                stack.append(stage or stack[-1])
            elif event == "return":
                stack.pop()
            since = now()

        before, since = sys.getprofile(), now()
        sys.setprofile(on_event)
        try:
            work()
        finally:
            sys.setprofile(before)


@functools.cache
def _stage_of(module: str | None, function: str) -> str | None:
    if function == "__len__":  # a cache asks that of the columns that it stands in for
        return None
    for stage, modules in _STAGES.items():
        if f"{module}.".startswith(tuple(f"pixfeed.{each}." for each in modules)):
            return stage
    return None
