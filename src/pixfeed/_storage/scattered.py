"""Files that share no folder, such as shards of which some were expanded into the cache."""

import os
from collections.abc import Iterable

import numpy as np

from pixfeed._storage.files import File, FileSet
from pixfeed._storage.packed import Strings


def scattered(files: Iterable[File]) -> FileSet:
    """These files as one set, wherever they lie."""
    files = list(files)
    names = Strings.of(file.path.lstrip("/") for file in files)
    sizes, modified = [file.size for file in files], [file.modified for file in files]
    return FileSet(os.sep, names, np.array(sizes, np.int64), np.array(modified, np.int64))
