"""Forked processes, and ways to make them fail. A fork of a warm process takes milliseconds."""

import errno
import io
import itertools
import os
import resource
import signal
import sys
import threading
import traceback

import pixfeed as pf

NOBODY = 65534
_WRITES = {"write", "pwrite", "flush", "fsync", "mkdir", "truncate", "replace", "posix_fallocate"}
_CHANGES = _WRITES | {"open", "close", "__exit__", "unlink", "rmdir", "flock"}


class Child:
    """Runs `work`, after `before`."""

    def __init__(self, work, before=lambda: None):
        self._pipe, told = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                signal.alarm(120)  # a hang must not outlive the test
                outcome = _attempt(work, before)
                os.write(told, outcome.encode())
            finally:
                os._exit(0)
        os.close(told)

    def outcome(self):
        """Waits, and gives "right", "killed", or "refused: " and the message. All else raises."""
        with open(self._pipe, encoding="utf-8") as stream:
            told = stream.read()
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if status == -signal.SIGKILL and not told:
            return "killed"
        assert told.startswith(("right", "refused")), told or f"It ended with status {status}."
        return told


def _attempt(work, before):
    try:
        before()
        try:
            work()
        finally:
            sys.setprofile(None)
    except pf.DataError as error:
        return f"refused: {error}"
    except Exception:
        return traceback.format_exc()
    return "right"


def count_calls(work):
    """How many calls `work` makes that may change the disk, and how many of them need room."""
    names = []
    _watch(_CHANGES, names.append)
    try:
        work()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return len(names), sum(name in _WRITES for name in names)


def die_at_call(number):
    calls = itertools.count()
    _watch(_CHANGES, lambda _: next(calls) == number and os.kill(os.getpid(), signal.SIGKILL))


def no_room_at_call(number):
    calls = itertools.count()

    def act(_):
        if next(calls) == number:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    _watch(_WRITES, act)


def limit_files(size):
    """Unlike `no_room_at_call`, this lasts, tears a write, and reaches into libraries in C."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def drop_privileges():
    if os.getuid() == 0:  # who may write anywhere
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)


def _watch(names, act):
    files = io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper

    def hook(frame, event, function):
        if event == "c_call" and function.__name__ in names:
            module = getattr(function, "__module__", None)
            if module in ("posix", "fcntl", "io", "_io") or isinstance(function.__self__, files):
                act(function.__name__)

    threading.setprofile(hook)
    sys.setprofile(hook)
