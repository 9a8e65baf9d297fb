"""Runs concurrent requests on one thread, each with a timeout and bounded retries.

Other libraries' errors may quote a signed URL or a key, so they are never quoted or chained.
"""

import asyncio
import concurrent.futures
import email.utils
import errno
import os
import random
import re
import selectors
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from pixfeed._util.errors import DataError, Message, Option, warn
from pixfeed._util.threads import check_wanted

Item = TypeVar("Item")
Result = TypeVar("Result")

IN_FLIGHT = 64  # requests of one process

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 20.0  # seconds
_NOTICEABLE_WAIT, _LONGEST_WAIT = 30, 3600  # seconds that a server asks for
_DENIALS = re.compile("Credential|Authenticat|Authoriz|RefreshError|error_perm")  # in class names
_ANONYMOUS = Option("storage_options", {"anon": True}, 'storage_options={"anon": True}')
_jitter = random.SystemRandom()


class MissingError(DataError):
    """There is no such object, or no such range of it."""


class DeniedError(DataError):
    """The server refuses the request, and would refuse it again."""


class StatusError(Exception):
    """An HTTP status that is not the one asked for."""

    def __init__(self, response: Any) -> None:
        self.status, self.headers = response.status, response.headers


class Session:
    """The event loop of this process, and the clients that live on it."""

    def __init__(self) -> None:
        # A fork would share an epoll set with its parent, and could take its sockets out of it.
        selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self.loop = asyncio.SelectorEventLoop(selector)
        self.loop.set_exception_handler(lambda _loop, _context: None)  # it would log URLs
        self.slots = asyncio.Semaphore(IN_FLIGHT)
        self.clients: dict[str, Any] = {}
        self.quiet_until = 0.0  # one warning covers all the requests that wait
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
    """Retries temporary failures with backoff. The time limit grows with `parts`.

    To wait out a rate limit whose end the server names is not counted as an attempt.
    """
    retries, limit = int(_setting("PIXFEED_REMOTE_RETRIES", 7, 0)), 10 * parts * timeout()
    attempts, waited = 0, 0.0
    while True:
        try:
            async with session().slots, asyncio.timeout(limit):  # also ends a very slow response
                return await request()
        except DataError as error:
            failure = type(error)(*error.args)
            break
        except Exception as error:
            problem, permanent = _describe(error), permanent_error(error, name)
            asked, is_rate_limit = _asked_pause(error), _status(error) == 429
        attempts += not (asked and is_rate_limit)
        if not permanent and waited + asked > _LONGEST_WAIT:
            permanent = DataError(
                f"Cannot read {name}: {problem}, and asks for a wait of {waited + asked:,.0f} s in "
                'all. Try again later, or make fewer requests with shuffle="blocks" or cache().'
            )
        if permanent or attempts > retries:
            failure = permanent or DataError(
                f"Cannot read {name}: {problem}, in {attempts} attempt{'s' * (attempts > 1)}. "
                "Check the address and the connection, or raise PIXFEED_REMOTE_RETRIES."
            )
            break
        pause = min(_FIRST_PAUSE * 2 ** min(attempts - 1, 16), _LONGEST_PAUSE)
        if asked >= _NOTICEABLE_WAIT and session().quiet_until < time.monotonic():
            session().quiet_until = time.monotonic() + asked
            warn(f"Waiting {asked:.0f} s for {name}: {problem}, and asks for that.")
        await asyncio.sleep(asked + pause * _jitter.uniform(0.5, 1))
        waited += asked
    raise failure


def permanent_error(error: Exception, name: str) -> DataError | None:
    """The error to raise, or None if a retry may help."""
    status, kind, problem = _status(error), type(error).__name__, _describe(error)
    if _s3_response(error).get("Error", {}).get("Code") == "InvalidObjectState":  # sent with a 403
        return DeniedError(f"{name} is archived, as in S3 Glacier. Restore it first.")
    if status is not None and (status >= 500 or status in (408, 429)):
        return None
    is_forbidden = isinstance(error, PermissionError) or str(error).startswith("Forbidden")  # gcsfs
    if is_forbidden or status in (401, 403) or _DENIALS.search(kind):
        denial = f"Cannot read {name}: access is denied ({problem})."
        if name.startswith("hf://"):  # the Hub also denies what does not exist
            remedy = "Check the name, log in with `hf auth login`, and accept the dataset's terms."
            return DeniedError(f"{denial} {remedy}")
        remedy = "Check the credentials, and that they have not expired. A public bucket needs {}."
        return DeniedError(Message(denial, remedy, _ANONYMOUS))
    if isinstance(error, FileNotFoundError) or status in (404, 410, 416):
        return MissingError(f"{name} does not exist. Check the URL.")
    is_misuse = isinstance(error, ValueError | TypeError | LookupError | NotImplementedError)
    if status or is_misuse or re.search("Certificate|SSLError|Profile|Validation|Redirect", kind):
        remedy = "Check the URL and the options given in {storage_options}."
        return DeniedError(Message(f"Cannot read {name}: {problem}.", remedy))
    return None


def _status(error: Exception) -> int | None:
    if type(error.__cause__).__module__ == "aiohttp.http_exceptions":
        return None  # it gives a cut-off or garbled response the status 400
    for each in _carriers(error):
        for name in "status", "status_code", "code":  # as aiohttp, httpx and gcsfs call it
            if isinstance(status := getattr(each, name, None), int) and 100 <= status < 600:
                return status
    response = _s3_response(error)
    if response.get("Error", {}).get("Code") == "RequestTimeout":  # S3 sends it with a 400
        return 408
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status if isinstance(status, int) else None


def _asked_pause(error: Exception) -> float:
    """The seconds that the response asks to wait, by `Retry-After` or the Hub's `RateLimit`."""
    headers = _s3_response(error).get("ResponseMetadata", {}).get("HTTPHeaders", {})
    headers = next(filter(None, (getattr(e, "headers", None) for e in _carriers(error))), headers)
    if reset := re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("ratelimit", "")):
        return float(reset[1]) + 1  # it is rounded down
    after = headers.get("retry-after", "")
    if date := email.utils.parsedate_tz(after):
        return max(email.utils.mktime_tz(date) - time.time(), 0)
    return float(after) if after.isdecimal() else 0


def _carriers(error: Exception) -> list[object]:
    """Where libraries keep an HTTP response's status and headers."""
    errors = [error, error.__cause__]
    return [*errors, *(getattr(each, "response", None) for each in errors)]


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
