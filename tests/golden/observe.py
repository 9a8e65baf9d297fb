"""What is frozen of a case."""

import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
from golden.cases import Encode

import pixfeed as pf

EXPECTED = Path(__file__).parent / "expected.json"
LATENTS = Path(__file__).parent / "latents.tar.xz"  # <case>/<folder>/<file>
BATCHES = 8  # in most cases, past the end of an epoch


def hashed(samples):
    """Covers the order of the fields, and the type, dtype, shape and bytes of each."""
    hasher = hashlib.sha256()
    for sample in samples:
        for name, value in sample.items():
            array = np.asarray(value)
            if array.dtype.kind in "OU":
                parts = [name, isinstance(value, np.ndarray), array.tolist()]
            else:
                parts = [name, type(value).__name__, str(array.dtype), array.shape]
                hasher.update(array.tobytes())
            hasher.update(json.dumps(parts).encode())
    return hasher.hexdigest()[:16]


def _batches(loader):
    return (batch for _ in itertools.count() for batch in loader)


def observe(case, *, has_encoder=True, state=None):
    """`state` is loaded in place of the one that is saved here."""
    data = case.make(Encode(has_encoder))
    # Rows of different sizes cannot be read together.
    is_uniform = all(None not in field.shape for field in data.fields.values())
    rows = [len(data) - 1, 0, len(data) // 2, 0] if is_uniform else [1, 1]
    found = {
        "fingerprint": data.fingerprint,
        "length": len(data),
        "fields": "; ".join(f"{name} {f.dtype} {f.shape}" for name, f in data.fields.items()),
        "classes": repr(data.classes),
        "each row": hashed(data[i] for i in range(min(len(data), 20))),
        "rows": hashed([data[rows]]),
    }
    options = {"batch_size": 3, "seed": 7, "threads": 2} | case.options
    with pf.Loader(data, **options) as loader:
        batches = _batches(loader)
        first = [next(batches) for _ in range(2)]
        found["state"] = loader.state_dict()
        rest = list(itertools.islice(batches, BATCHES - 2))
    found["batch fields"] = " ".join(first[0])
    found["first batches"], found["later batches"] = hashed(first), hashed(rest)
    with pf.Loader(data, **options) as loader:
        loader.load_state_dict(state or found["state"])
        found["resumed batches"] = hashed(itertools.islice(_batches(loader), BATCHES - 2))
    return found
