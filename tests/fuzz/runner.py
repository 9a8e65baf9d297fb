"""Runs a target in a forked process, so that a crash or a hang is laid at its input's door."""

import contextlib
import faulthandler
import os
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from pathlib import Path

from pixfeed._kernels import jit

SECONDS = 5  # of the processor for one input, so that a busy machine makes no difference
MEMORY = 500 << 20  # beyond what the process has at its start
_WAITING = 120  # seconds on the clock, for a hang that uses no processor
_FAULT = "fault: "


def run(target, seeds, seconds=SECONDS):
    """How often each allowed outcome came up, and the seeds of each fault."""
    for sample in target.samples:  # a target that refuses all would never fail
        target.judge(sample, target.read(sample))
    outcomes = []
    while len(outcomes) < len(seeds):
        with tempfile.TemporaryFile(buffering=0) as log:
            if not (child := os.fork()):
                _work(target, seeds[len(outcomes) :], seconds, log)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            log.seek(0)
            outcomes += log.read().decode().split("\n")[:-1]
        if len(outcomes) < len(seeds):
            hung = -status in (signal.SIGPROF, signal.SIGALRM)
            outcomes.append(_FAULT + ("a hang" if hung else f"a crash with status {status}"))
    counts, faults = Counter(), defaultdict(list)
    for seed, outcome in zip(seeds, outcomes, strict=True):
        if outcome.startswith(_FAULT):
            faults[outcome.removeprefix(_FAULT)].append(seed)
        else:
            counts[outcome] += 1
    return counts, dict(faults)


def cap_memory(extra=MEMORY):
    """From now on an allocation beyond this fails. Only Linux enforces that."""
    with contextlib.suppress(FileNotFoundError):
        used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (used + extra, hard))


def _work(target, seeds, seconds, log):
    try:
        cap_memory()
        resource.setrlimit(resource.RLIMIT_FSIZE, (MEMORY, MEMORY))  # the folder may be in memory
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable(sys.__stderr__)
        for timer in signal.SIGPROF, signal.SIGALRM:
            signal.signal(timer, signal.SIG_DFL)  # which ends the process, even within C
        jit._Kernel._compile = _off_the_clock(jit._Kernel._compile)
        cache = os.environ["PIXFEED_CACHE"] = str(target.folder / "cache")
        for seed in seeds:
            shutil.rmtree(cache, ignore_errors=True)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            signal.alarm(_WAITING)
            log.write(f"{_attempt(target, seed)}\n".encode())
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _attempt(target, seed):
    try:
        return target.outcome(target.input(seed))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        *_, last = (f for f in frames if re.search(r"/(pixfeed/_|fuzz/)", f.filename))
        place = f"{Path(last.filename).name}:{last.lineno}"
        return f"{_FAULT}{type(error).__name__} in {last.name}, {place}"


def _off_the_clock(function):
    def paused(*arguments):
        left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)
        try:
            return function(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_PROF, left)
            signal.alarm(_WAITING)

    return paused
