"""Runs each trial in a process of its own, and watches it from outside."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from . import gil
from .checks import WrongWorkError, check
from .inputs import Inputs
from .trial import Trial
from .workloads import WORKLOADS, files_in

_PATIENCE = 300  # seconds, for a contender to start

_ENVIRONMENT = {
    # Otherwise glibc maps and unmaps every batch, which can halve a peer's rate.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "NO_GCE_CHECK": "true",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


class TrialError(Exception):
    """A contender did not run, or did not do the work."""


@dataclass
class Runner:
    inputs: Inputs
    peers: Path  # their environment
    seconds: float

    def rounds(self, trial: Trial) -> Generator[dict[str, float], None, None]:
        """A result at each request. In between, the trial's processes are stopped."""
        known = self.inputs.provide(trial.workload)
        (converted := self.inputs.root / "converted").mkdir(exist_ok=True)
        before = set(converted.rglob("*"))
        with contextlib.closing(self._rounds(trial, known)) as results:
            first = next(results)
            # A run that converted the input, or filled a cache, is only a rehearsal.
            if set(converted.rglob("*")) <= before:
                yield first
                yield from results
        yield from self._rounds(trial, known)

    def python(self, contender: str) -> str:
        own = contender in ("pixfeed", "limit")
        return sys.executable if own else str(self.peers / "bin" / "python")

    def _rounds(self, trial: Trial, known: np.ndarray) -> Generator[dict[str, float], None, None]:
        workload = WORKLOADS[trial.workload]
        with tempfile.TemporaryDirectory(dir=self.inputs.root) as folder:
            scratch = Path(folder)
            process = self._start(trial, scratch)
            try:
                while True:
                    result = _watch(process, scratch, _PATIENCE + 10 * self.seconds)
                    os.killpg(process.pid, signal.SIGSTOP)
                    if saved := sorted(scratch.glob("*.npz")):
                        check(workload, [[*np.load(path).values()] for path in saved], known)
                    for path in *saved, scratch / "timing", scratch / "result":
                        path.unlink()
                    yield result
                    self._warm_page_cache(trial)
                    os.killpg(process.pid, signal.SIGCONT)
            except WrongWorkError as error:
                raise TrialError(f"wrong work: {error}") from error
            finally:
                _stop(process)

    def _warm_page_cache(self, trial: Trial) -> None:
        for file in files_in(self.inputs.root / WORKLOADS[trial.workload].input):
            file.read_bytes()

    def _start(self, trial: Trial, scratch: Path) -> subprocess.Popen:
        python, root = self.python(trial.contender), self.inputs.root
        if not Path(python).exists():
            raise TrialError(f"{self.peers} is no environment; `make bench` creates one")
        if trial.contender == "pixfeed":
            # The kernels go there too, so that the run which compiles them is a rehearsal.
            cache = root / "converted"
            settings = {"PIXFEED_CACHE": str(cache), "NUMBA_CACHE_DIR": str(cache / "kernels")}
        else:
            settings = _ENVIRONMENT
        self._warm_page_cache(trial)
        arguments = json.dumps([trial, str(root), str(scratch), self.seconds])
        with (scratch / "log").open("w") as log:
            return subprocess.Popen(
                [python, "-m", f"{__package__}.trial", arguments],
                cwd=Path(__file__).parent.parent,
                env=os.environ | settings,
                stdout=log,
                stderr=log,
                process_group=0,
            )


def _watch(process: subprocess.Popen, scratch: Path, patience: float) -> dict[str, float]:
    timing, result = scratch / "timing", scratch / "result"
    deadline, peak, seen = time.monotonic() + patience, 0, {}

    def is_running() -> bool:
        if process.poll() is not None:
            lines = (scratch / "log").read_text(errors="replace").strip().splitlines()
            errors = [line for line in lines if "Error" in line] or lines
            raise TrialError(errors[-1].strip() if errors else f"exit status {process.returncode}")
        if time.monotonic() > deadline:
            raise TrialError(f"no result in {patience:.0f} s")
        return not result.exists()

    while is_running() and not timing.exists():  # weighing takes time, so not while it is timed
        peak = max(peak, _memory(process.pid))
        time.sleep(0.1)
    if address := json.loads(timing.read_text()):
        try:
            seen["gil"] = gil.held_share(process.pid, address, is_running)
        except OSError as error:
            raise TrialError(f"the GIL's flag cannot be read: {error}") from error
    while is_running():
        time.sleep(0.05)
    return json.loads(result.read_text()) | seen | {"memory": max(peak, _memory(process.pid))}


def _memory(pid: int) -> int:
    """Of a process and its descendants. A page that they share counts once.

    Mapped files are taken from the process that has most, since other trials share them too.
    """
    private, mapped, parent = 0, 0, psutil.Process(pid)
    for process in [parent, *parent.children(recursive=True)]:
        with contextlib.suppress(OSError):  # it has ended
            texts = (
                Path(f"/proc/{process.pid}", n).read_text() for n in ("smaps_rollup", "status")
            )
            sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", "".join(texts)))
            private += int(sizes.get("Pss_Anon", 0)) + int(sizes.get("Pss_Shmem", 0))
            mapped = max(mapped, int(sizes.get("RssFile", 0)))
    return 1024 * (private + mapped)


def _stop(process: subprocess.Popen) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
