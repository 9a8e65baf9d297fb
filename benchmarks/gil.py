"""Watches another process's GIL by reading the flag that says whether it is held.

A sampling profiler does the same, but must then walk the holder's stack. One read of four bytes
is cheap enough to leave the rate alone, and counts the GIL's use by compiled code too.
"""

import contextlib
import ctypes
import os
import random
import struct
import sys
import time
from collections.abc import Callable


def flag_address() -> int:
    """Where this interpreter keeps that flag. CPython's GIL begins: interval, holder, locked."""
    runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
    usual = sys.getswitchinterval()
    sys.setswitchinterval(2**-6)  # 15,625 microseconds exactly, to be recognised by
    held = struct.pack("LPi", 15_625, ctypes.pythonapi.PyThreadState_Get(), 1)
    try:
        for address in range(runtime, runtime + 2**17, 8):
            if ctypes.string_at(address, len(held)) == held:
                return address + struct.calcsize("LP")
    finally:
        sys.setswitchinterval(usual)
    raise RuntimeError("the GIL of this Python was not found; use CPython with a GIL")


def held_share(process: int, address: int, going_on: Callable[[], bool]) -> float:
    """The share of random moments, about 2,000 a second, at which some thread has the GIL."""
    # At normal priority, a sampler tends to get its turn just when a thread waits for the GIL.
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    samples = []
    try:
        with open(f"/proc/{process}/mem", "rb", buffering=0) as memory:
            while not samples or going_on():
                time.sleep(random.uniform(0, 0.001))
                samples.append(os.pread(memory.fileno(), 4, address) == struct.pack("i", 1))
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return sum(samples) / len(samples)
