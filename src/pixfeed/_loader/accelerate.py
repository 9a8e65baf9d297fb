"""Works with Hugging Face's Accelerate, which knows only DataLoaders. It is never imported here."""

import gc
import inspect
import sys
import traceback
from typing import Any

from pixfeed._util.errors import WarnOnce


class AccelerateLink:
    """Tells Accelerate where an epoch ends, and warns of what its scripts get wrong with a Loader.

    During a loop this is Accelerate's active dataloader. `accumulate` then steps at the epoch's
    last batch, as it does with a DataLoader.
    """

    remainder = -1  # `gather_for_metrics` is to keep the padding

    def __init__(self, warn: WarnOnce) -> None:
        self._warn = warn
        self._joined: Any = None  # the GradientState, while this is among its dataloaders
        self._is_last = False
        self._length_before_prepare: bool | None = None  # None until `len` is called in a job
        self._untrained: int | None = None  # batches since a state was loaded, until one is used

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_joined": None}

    @property
    def end_of_dataloader(self) -> bool:
        """`accumulate` reads it for every batch, so this also shows which ones are trained on."""
        untrained, self._untrained = self._untrained, None
        if untrained and untrained > 1:
            self._warn(
                "The loaded state had already moved the Loader past the batches that were done, "
                f"and then the loop skipped {untrained - 1} more. Remove the script's own skipping."
            )
        return self._is_last

    def on_load(self, within_epoch: bool) -> None:
        self._untrained = 0 if within_epoch else None

    def on_len(self) -> None:
        if self._length_before_prepare is None and _processes() > 1:
            self._length_before_prepare = not _has_scheduler_for_all_processes()

    def start_loop(self, world_size: int) -> None:
        if not _processes():
            return
        self._is_last = False
        state = sys.modules["accelerate.state"].GradientState()
        if not state.in_dataloader or isinstance(state.active_dataloader, AccelerateLink):
            state._add_dataloader(self)
            self._joined = state
        if self._length_before_prepare and world_size > 1:
            self._length_before_prepare = False
            if _has_scheduler_for_all_processes():
                self._warn(
                    "Accelerate steps a prepared scheduler once for each process. Before `prepare` "
                    "a DataLoader's len() counts the batches of all processes, but a Loader's only "
                    "its own. So size the scheduler by len(loader) * accelerator.num_processes. To "
                    "say that you did, give the Loader world_size=accelerator.num_processes."
                )

    def on_batch(self, is_last: bool) -> None:
        self._is_last = is_last
        if self._untrained is not None:
            self._untrained += 1

    def end_loop(self) -> None:
        self._is_last = False
        state, self._joined = self._joined, None
        if state is not None and state.initialized:  # no globals: a finalizer calls this at exit
            state._remove_dataloader(self)


def is_sharding_the_caller() -> bool:
    """Whether Accelerate will share out among the ranks the batch that is now being asked for."""
    return _processes() > 1 and any(
        frame.f_globals.get("__name__") == "accelerate.data_loader"
        and frame.f_code.co_qualname.startswith(("IterableDatasetShard.", "DataLoaderDispatcher."))
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )


def _processes() -> int:
    """Those of the Accelerator, or 0 if there is none."""
    state = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
    return int(state._shared_state.get("num_processes", 0)) if state else 0


def _has_scheduler_for_all_processes() -> bool:
    """Only the Accelerator lists its schedulers, and nothing leads to it. So this searches."""
    kind = sys.modules["accelerate.scheduler"].AcceleratedScheduler
    schedulers = (each for each in gc.get_referrers(kind) if type(each) is kind)
    return any(each.step_with_optimizer and not each.split_batches for each in schedulers)
