"""A loader's position, and every rule by which it moves."""

import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from pixfeed._loader.plans.steps import Batcher, Step

MAX_POSITION = 2**62 - 1

_positions: "weakref.WeakSet[Position]" = weakref.WeakSet()


def _reset_locks() -> None:
    for position in _positions:
        position.lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # a thread that held a lock does not exist in the child
    os.register_at_fork(after_in_child=_reset_locks)


class Position:
    """Where the next batch starts. Only this class changes that.

    - It advances when a batch is delivered, never when one is prefetched or fails.
    - After a seek, the running loop or the next one goes from there to the end of that epoch.
    - Otherwise a new loop skips the rest of an unfinished epoch, or restarts it if `set_epoch`
      asked for it. An endless loop just continues.
    - Only the latest loop gets batches.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held from choosing a step until `advance`
        self._value = 0
        self._seek_pending = True  # no loop has seen the last seek yet
        self._requested_epoch: int | None = None
        self._loop = 0  # the number of the only loop that may go on
        self._loop_end = 0
        self.latest_loop = 0  # the last to start, even if it has ended
        self.delivered = 0  # batches since then
        self._label_calls = 0, 0  # the position of the last `random_labels`, and the calls there
        self._loaded_state: Mapping[str, Any] | None = None
        _positions.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())
        _positions.add(self)

    @property
    def value(self) -> int:
        return self._value

    @property
    def label_calls(self) -> int:
        """How often `random_labels` has been called at this position."""
        position, calls = self._label_calls
        return calls if position == self._value else 0

    @property
    def loaded_state(self) -> Mapping[str, Any] | None:
        """The state that was restored, while the position is still the one in it."""
        state = self._loaded_state
        return state if state and state["position"] == self._value else None

    @property
    def is_untouched(self) -> bool:
        """Whether it is at the very start, and `set_epoch` has not asked for that."""
        return self._value == 0 and self._requested_epoch is None

    def seek(self, position: int) -> None:
        self._value, self._seek_pending = position, True
        self._label_calls, self._loaded_state = (0, 0), None

    def restore(self, position: int, label_calls: int, state: Mapping[str, Any]) -> None:
        self.seek(position)
        self._label_calls, self._loaded_state = (position, label_calls), dict(state)

    def set_epoch(self, epoch: int, positions: range) -> None:
        """Makes the next loop run this epoch. A position within it, as after a resume, is kept."""
        if not positions.start <= self._value < positions.stop:
            self._value, self._seek_pending = positions.start, True
        self._requested_epoch = epoch

    def advance(self, step: Step) -> None:
        self._value = step.next_start
        self.delivered += 1

    def count_label_call(self) -> int:
        """Counts a call of `random_labels`, and returns how many came before it."""
        calls = self.label_calls
        self._label_calls = self._value, calls + 1
        return calls

    def start_loop(self, batcher: Batcher) -> int:
        """Ends any running loop, and returns the number of a new one."""
        if not (self._seek_pending or batcher.endless):
            epoch, offset = divmod(self._value, batcher.order.length)
            skips = offset > 0 and epoch != self._requested_epoch
            self._value = (epoch + skips) * batcher.order.length
        self._seek_pending, self._requested_epoch = True, None
        self._loop += 1
        self.latest_loop, self.delivered = self._loop, 0
        return self._loop

    def next_step(self, loop: int, batcher: Batcher) -> Step | None:
        """The step that this loop is to deliver next, or None if the loop is over."""
        if loop != self._loop:
            return None
        if self._seek_pending:
            self._seek_pending, self._loop_end = False, batcher.end_of_epoch(self._value)
        if (batcher.endless or self._value < self._loop_end) and (
            step := batcher.step(self._value)
        ):
            return step
        self._value = max(self._value, self._loop_end)  # past any dropped rows
        self.end_loop()
        return None

    def end_loop(self) -> None:
        self._loop += 1

    def is_unfinished(self, loop: int) -> bool:
        """Whether this is the running loop, and is not at the end of its epoch."""
        return loop == self._loop and self._value != self._loop_end
