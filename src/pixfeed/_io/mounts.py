"""Detects network file systems, on Linux."""

import os
import re
from pathlib import Path

_TABLE = Path("/proc/self/mounts")
_NETWORK = re.compile(r"nfs4?|cifs|smb3|9p|beegfs|fuse\..*")  # Lustre, GPFS and Ceph are coherent


def on_network(path: Path) -> bool:
    """Whether this machine's page cache can miss other machines' writes to `path`."""
    try:
        lines = os.fsdecode(_TABLE.read_bytes()).splitlines()
    except OSError:
        return False
    kinds = {}
    for _, mount_point, kind, *_ in map(str.split, lines):
        kinds[re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), mount_point)] = kind
    path = Path(os.path.realpath(path))
    kind = next((kinds[str(each)] for each in path.parents if str(each) in kinds), "")
    return _NETWORK.fullmatch(kind) is not None
