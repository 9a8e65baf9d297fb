"""Mends Lightning's resuming, and notices its cycling. Lightning is never imported here."""

import inspect
import math
import traceback
from typing import Any


def load_forgotten_state(loader: Any) -> None:
    """Gives the loader its state, if Lightning's fit loop is the caller and has not done so.

    Lightning loads states when it sets the data up. `estimated_stepping_batches` makes it do that
    before it reads the checkpoint, so an epoch that was under way would start again.
    """
    if (loop := _calling_fit_loop()) is None:
        return
    states = getattr(loop, "_combined_loader_states_to_load", ()) if loop.restarting else ()
    loaders = loop._combined_loader.flattened if states else ()
    stateful = (each for each in loaders if hasattr(each, "load_state_dict"))
    for each, state in zip(stateful, states, strict=False):
        if each is loader:
            loader.load_state_dict(state)


def is_cycled(loader: Any) -> bool:
    """Whether Lightning's fit loop is the caller, and runs this loader on to match a longer one."""
    loop = _calling_fit_loop()
    if loop is None or getattr(loop._combined_loader, "_mode", None) != "max_size_cycle":
        return False
    loaders = loop._combined_loader.flattened
    is_one_of_several = len(loaders) > 1 and any(each is loader for each in loaders)
    return is_one_of_several and len(loader) < loop.max_batches < math.inf


def _calling_fit_loop() -> Any:
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_qualname == "_FitLoop.on_advance_start":
            return frame.f_locals["self"]
    return None
