"""Helpers that several test files use."""

import subprocess
import sys
import textwrap

import numpy as np
from PIL import Image

from pixfeed._transforms.lazy.batch import Reference
from pixfeed._transforms.lazy.encoded import EncodedImages
from pixfeed._transforms.lazy.executor import compute


def random_pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(path, **options)
    return path


def joined(batches):
    """Batches end to end, as one dict."""
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def assert_same(first, second):
    """Two batches have the same fields, dtypes, shapes and values."""
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name, strict=True)


def read_into(column, rows, out):
    """Decodes straight into a batch, as for a Loader that knows the images' size."""
    lazy = column.fetch(rows)._replace(reference=Reference("the batch", out.shape[1:3]))
    compute(lazy, lambda *_: out)


def forbid_decoding(monkeypatch):
    for name in "read_into", "stacks":
        monkeypatch.setattr(EncodedImages, name, None)


def run_python(code, *arguments, **options):
    """What this program prints in a new process, which must succeed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
