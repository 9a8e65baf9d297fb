"""Tells a network file system from a local disk, where Linux says which it is."""

import os
import re
from pathlib import Path

_TABLE = Path("/proc/self/mounts")
_NETWORK = re.compile(r"nfs4?|cifs|smb3|9p|beegfs|fuse\..*")  # Lustre, GPFS and Ceph are coherent


def on_network(path: Path) -> bool:
    """Whether other machines may write there, unseen by this one's page cache."""
    try:
        lines = os.fsdecode(_TABLE.read_bytes()).splitlines()
    except OSError:
        return False
    kinds = {}
    for _, place, kind, *_ in map(str.split, lines):
        kinds[re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), place)] = kind
    path = Path(os.path.realpath(path))
    kind = next((kinds[str(each)] for each in path.parents if str(each) in kinds), "")
    return _NETWORK.fullmatch(kind) is not None
