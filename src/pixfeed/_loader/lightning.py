"""Works around a fault in Lightning's resuming. Lightning is never imported here."""

import inspect
import traceback
from typing import Any


def load_forgotten_state(loader: Any) -> None:
    """Gives the loader its state, if Lightning's fit loop is the caller and has not done so.

    Lightning loads states when it sets the data up. `estimated_stepping_batches` makes it do that
    before it reads the checkpoint, so an epoch that was under way would start again.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_qualname == "_FitLoop.on_advance_start":
            loop = frame.f_locals["self"]
            states = getattr(loop, "_combined_loader_states_to_load", ()) if loop.restarting else ()
            loaders = loop._combined_loader.flattened if states else ()
            stateful = (each for each in loaders if hasattr(each, "load_state_dict"))
            for each, state in zip(stateful, states, strict=False):
                if each is loader:
                    loader.load_state_dict(state)
            return
