"""Pieces as Ray tasks. Ray places them, and runs a task again if its worker dies."""

import contextlib
import os
import socket
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pixfeed._dataset.fill.job import Faults, Job, Piece, run_piece
from pixfeed._io.cache_folder import cache_folder, unwritable
from pixfeed._util.errors import DataError
from pixfeed._util.extras import needs

_RESULTS_AT_ONCE = 64
_POLL_INTERVAL = 0.2  # seconds between two steps of the progress bar
_CANCEL_TIMEOUT = 60  # seconds for cancelled tasks to end


def run_on_ray(job: Job, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, Faults]]:
    ray = _imported()
    if not pieces:
        return
    _connect(ray)
    with _token() as token:
        task = ray.remote(num_gpus=job.gpus)(_task) if job.gpus else ray.remote(_task)
        boxed = [ray.put(job)]  # Ray would unpack a bare reference before the folder is checked
        running = {task.remote(token, boxed, piece): piece for piece in pieces}
        try:
            while running:
                count = min(len(running), _RESULTS_AT_ONCE)
                for done in ray.wait(list(running), num_returns=count, timeout=_POLL_INTERVAL)[0]:
                    yield running.pop(done), ray.get(done)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, DataError):
                raise error.cause from None  # without Ray's traceback in its message
            raise
        finally:
            for each in running:
                ray.cancel(each)
            if running:  # the caller may be about to remove what they write to
                ray.wait(list(running), num_returns=len(running), timeout=_CANCEL_TIMEOUT)


def _imported() -> Any:
    with needs("ray", 'fill="ray"'):
        import ray
    return ray


def _connect(ray: Any) -> None:
    """Left alone, Ray would start on this machine only, open ports, and report its usage."""
    if not ray.is_initialized():
        try:
            ray.init(address="auto")
        except ConnectionError as error:
            raise ConnectionError(
                "No Ray cluster answers. Start one with `ray start --head`, or set RAY_ADDRESS. "
                "One machine needs no Ray to use all its cores."
            ) from error


@contextlib.contextmanager
def _token() -> Iterator[Path]:
    """A new file in the cache folder: a worker that sees it shares the folder."""
    token = cache_folder() / f"shared-{uuid.uuid4().hex}"
    try:
        token.parent.mkdir(parents=True, exist_ok=True)
        token.touch()
    except OSError as error:
        raise unwritable(error) from error
    try:
        yield token
    finally:
        token.unlink(missing_ok=True)


def _task(token: Path, boxed: list[Any], piece: Piece) -> Faults | None:
    if not token.exists():
        raise DataError(
            f"The Ray worker on {socket.gethostname()} does not share the cache folder "
            f"{token.parent}. Set PIXFEED_CACHE to a folder that every node mounts at the same "
            'path, or use fill="threads" on each node.'
        )
    own = os.environ.get("PIXFEED_CACHE", "")
    os.environ["PIXFEED_CACHE"] = str(token.parent)  # a worker runs one task at a time
    try:
        return run_piece(_imported().get(boxed[0]), True, piece)
    finally:
        os.environ["PIXFEED_CACHE"] = own
