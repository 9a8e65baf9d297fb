"""Ctrl-C at a child process, which runs this file."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
from remote.server import Server
from soak.children import child_environment

import pixfeed as pf


def _loop(data, ready):
    for _ in pf.Loader(data.resize(64), 16, transforms=[pf.Flip(), pf.Normalize()], endless=True):
        ready()


def _fill(data, ready):
    ready()
    for size in range(64, 4096):
        data.resize(size).cache(fill="threads")


def _encode(data, ready):
    ready()
    for size in range(64, 4096):
        data.resize(size).encode(lambda pixels: pixels[:, ::8, ::8] / 2, key="halved")


WORK = {"loop": _loop, "fill": _fill, "encode": _encode}


def interrupt(work, folder, silent_server, delay=0.0):
    """Seconds from the signal to the end of the process: on the clock, and of the CPU."""
    silent, asked = threading.Event(), threading.Event()

    def stall(_request, _answer):
        if silent.is_set():
            asked.set()
            server.closing.wait()

    with Server(folder) as server:
        server.fault = stall
        source = f"{server.url}/" if silent_server else folder
        environment = child_environment() | {
            "no_proxy": "127.0.0.1",
            "PIXFEED_REMOTE_TIMEOUT": "600",
        }
        command = [sys.executable, "-m", "soak.interrupts", work, source]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, text=True, **pipes) as child:
            try:
                assert child.stdout.readline() == "ready\n", child.stderr.read()
                silent.set()
                assert not silent_server or asked.wait(120)
                time.sleep(delay)
                used = sum(psutil.Process(child.pid).cpu_times()[:2]) + sum(os.times()[2:4])
                child.send_signal(signal.SIGINT)
                start = time.monotonic()
                errors = child.communicate(timeout=120)[1]
                assert child.returncode == -signal.SIGINT, errors
                return time.monotonic() - start, sum(os.times()[2:4]) - used
            finally:
                child.kill()


def _main(work, source):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    data, said = pf.open(source), []
    assert data.fingerprint
    data.resize(64)[:16]  # compiles

    def ready():
        if not said:
            said.append(print("ready", flush=True))

    WORK[work](data, ready)


if __name__ == "__main__":
    _main(*sys.argv[1:])
