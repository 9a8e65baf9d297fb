"""How many cores this process may keep busy."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MAX_DEFAULT_THREADS = 16  # each has a batch in memory, and they share one GIL

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """A container sees all of the machine's cores, but is throttled to its quota."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([seen or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """The CPU quotas, in cores, of this process's cgroups and of their parents."""
    try:
        memberships = _MEMBERSHIPS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if not controllers:  # version 2
            root, names = _GROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, names = _GROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for folder in own, *own.parents:  # a container may have its own group at the root
            with contextlib.suppress(OSError, ValueError):  # "max" is no quota
                text = " ".join((root / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
