"""Runs concurrent requests on one thread, each with a timeout and bounded retries.

Other libraries' errors may quote a signed URL or a key, so they are never quoted or chained.
"""

import asyncio
import concurrent.futures
import errno
import os
import random
import re
import selectors
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from pixfeed._util.errors import DataError, Message, Option
from pixfeed._util.threads import check_wanted

Item = TypeVar("Item")
Result = TypeVar("Result")

IN_FLIGHT = 64  # requests of one process

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 20.0  # seconds
_ANONYMOUS = Option("storage_options", {"anon": True}, 'storage_options={"anon": True}')
_jitter = random.SystemRandom()


class MissingError(DataError):
    """There is no such object, or no such range of it."""


class DeniedError(DataError):
    """The server refuses the request, and would refuse it again."""


class StatusError(Exception):
    """An HTTP status that is not the one asked for."""

    def __init__(self, status: int) -> None:
        self.status = status


class Session:
    """The event loop of this process, and the clients that live on it."""

    def __init__(self) -> None:
        # A fork would share an epoll set with its parent, and could take its sockets out of it.
        selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self.loop = asyncio.SelectorEventLoop(selector)
        self.loop.set_exception_handler(lambda _loop, _context: None)  # it would log URLs
        self.slots = asyncio.Semaphore(IN_FLIGHT)
        self.clients: dict[str, Any] = {}
        threading.Thread(target=self.loop.run_forever, name="remote reads", daemon=True).start()


_sessions: dict[int, Session] = {}  # by process; a fork leaves its parent's alone


def session() -> Session:
    process = os.getpid()
    if process not in _sessions and _sessions.setdefault(process, new := Session()) is not new:
        new.loop.call_soon_threadsafe(new.loop.stop)  # another thread was quicker
    return _sessions[process]


def timeout() -> float:
    """Seconds for which a server may be silent."""
    return _setting("PIXFEED_REMOTE_TIMEOUT", 30, 0.001)


def run(work: Coroutine[Any, Any, Result]) -> Result:
    """Waits for the result, on any thread but the loop's."""
    future = asyncio.run_coroutine_threadsafe(work, session().loop)
    try:
        while not concurrent.futures.wait([future], 0.2).done:  # an endless wait may miss Ctrl-C
            check_wanted()
        return future.result()
    finally:
        future.cancel()


async def for_all(work: Callable[[Item], Awaitable[Result]], items: Sequence[Item]) -> list[Result]:
    """The results in order. The first failure cancels the rest."""
    results: list[Any] = [None] * len(items)
    waiting = enumerate(items)

    async def worker() -> None:
        for i, item in waiting:
            results[i] = await work(item)

    tasks = [asyncio.ensure_future(worker()) for _ in range(min(len(items), IN_FLIGHT))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return results


async def with_retries(
    request: Callable[[], Awaitable[Result]], name: str, parts: int = 1
) -> Result:
    """Retries temporary failures with backoff. The time limit grows with `parts`."""
    retries, limit = int(_setting("PIXFEED_REMOTE_RETRIES", 7, 0)), 10 * parts * timeout()
    attempts = 0
    while True:
        try:
            async with session().slots, asyncio.timeout(limit):  # also ends a very slow response
                return await request()
        except DataError as error:
            failure = type(error)(*error.args)
            break
        except Exception as error:
            problem, permanent = _describe(error), permanent_error(error, name)
        attempts += 1
        if permanent or attempts > retries:
            failure = permanent or DataError(
                f"Cannot read {name}: {problem}, in {attempts} attempt{'s' * (attempts > 1)}. "
                "Check the address and the connection, or raise PIXFEED_REMOTE_RETRIES."
            )
            break
        pause = min(_FIRST_PAUSE * 2 ** min(attempts - 1, 16), _LONGEST_PAUSE)
        await asyncio.sleep(pause * _jitter.uniform(0.5, 1))
    raise failure


def permanent_error(error: Exception, name: str) -> DataError | None:
    """The error to raise, or None if a retry may help."""
    status, kind, problem = _status(error), type(error).__name__, _describe(error)
    if isinstance(error, FileNotFoundError) or status in (404, 410, 416):
        return MissingError(f"{name} does not exist. Check the URL.")
    if status is not None and (status >= 500 or status in (408, 429)):
        return None
    if _s3_response(error).get("Error", {}).get("Code") == "InvalidObjectState":  # sent with a 403
        return DeniedError(f"{name} is archived, as in S3 Glacier. Restore it first.")
    if isinstance(error, PermissionError) or status in (401, 403) or "Credential" in kind:
        remedy = "Check the credentials, and that they have not expired. A public bucket needs {}."
        return DeniedError(
            Message(f"Cannot read {name}: access is denied ({problem}).", remedy, _ANONYMOUS)
        )
    is_misuse = isinstance(error, ValueError | TypeError | LookupError | NotImplementedError)
    if status or is_misuse or re.search("Certificate|SSLError|Profile|Validation|Redirect", kind):
        remedy = "Check the URL and the options given in {storage_options}."
        return DeniedError(Message(f"Cannot read {name}: {problem}.", remedy))
    return None


def _status(error: Exception) -> int | None:
    if isinstance(error, StatusError):
        return error.status
    response = _s3_response(error)
    if response.get("Error", {}).get("Code") == "RequestTimeout":  # S3 sends it with a 400
        return 408
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status if isinstance(status, int) else None


def _s3_response(error: Exception) -> dict[str, Any]:
    response = getattr(error.__cause__, "response", None)
    return response if isinstance(response, dict) else {}


def _describe(error: Exception) -> str:
    """What went wrong, in words that cannot hold a secret."""
    if status := _status(error):
        code = str(_s3_response(error).get("Error", {}).get("Code"))
        is_word = code != "None" and re.fullmatch(r"([A-Z][a-z]+)+", code)
        return f"the server answers {status}" + (f" {code}" if is_word else "")
    if "Timeout" in type(error).__name__:
        return "the server does not answer in time"
    if option := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
        return f"there is no option {option[1]!r}"
    number = getattr(error, "errno", None)
    return type(error).__name__ + (f" ({os.strerror(number)})" if number in errno.errorcode else "")  # type: ignore[arg-type]


def _setting(name: str, default: float, lowest: float) -> float:
    text = os.environ.get(name)
    if not text:
        return default
    if not re.fullmatch(r"\d+(\.\d*)?", text) or float(text) < lowest:
        raise ValueError(f"{name} must be a number of at least {lowest}, not {text!r}.")
    return float(text)
