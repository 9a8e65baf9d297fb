"""With `shuffle="blocks"`, reads this rank's bytes of the current window and of the next."""

import contextlib
import itertools

import numpy as np

from pixfeed._dataset.table import Table
from pixfeed._io.read_ahead import ReadAhead
from pixfeed._loader.plans.blocks import window_at
from pixfeed._loader.plans.steps import Batcher, Step


class WindowReader:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._batcher: Batcher | None = None
        self._windows: list[tuple[range, ReadAhead]] = []  # by the starts of their steps

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._table,)

    def __del__(self) -> None:
        self.close()

    def move_to(self, batcher: Batcher, step: Step) -> None:
        """To be called before this step's batch is made."""
        windows = self._windows
        if windows and batcher != self._batcher:
            self.close()
        while windows and step.start not in windows[0][0]:
            windows.pop(0)[1].close()
        self._batcher = batcher
        with contextlib.suppress(OSError):  # without a temporary file, each batch reads its own
            if not windows:
                self._start(batcher, step.start)
            # The next epoch may never be asked for, so it starts only when it is.
            end = windows[0][0].stop
            if len(windows) == 1 and (batcher.endless or end % batcher.order.length):
                self._start(batcher, end)

    def covers(self, step: Step) -> bool:
        """Whether to prefetch this batch, which would otherwise read its rows one by one."""
        return not self._windows or step.start < self._windows[-1][0].stop

    def close(self) -> None:
        while self._windows:
            self._windows.pop()[1].close()

    def _start(self, batcher: Batcher, start: int) -> None:
        offset = start % batcher.order.length
        end = start - offset + window_at(offset, batcher.order.length).stop
        steps = list(itertools.takewhile(lambda step: step.start < end, batcher.steps(start)))
        if steps:
            rows = np.unique(self._table.selection(batcher.samples(*steps).rows))
            ranges = [each for c in self._table.columns.values() for each in c.byte_ranges(rows)]
            self._windows.append((range(start, steps[-1].next_start), ReadAhead(ranges)))
