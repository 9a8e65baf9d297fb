import json

import numpy as np
import pytest
from support import random_pixels

from pixfeed._cli.main import run
from pixfeed._tools.inspect import reading


@pytest.fixture(autouse=True)
def small_pieces(tmp_path, monkeypatch):
    """Each export takes several pieces, and runs in a folder of its own."""
    monkeypatch.setattr(reading, "_MOST_ROWS", 5)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def arrays():
    """What `rich.npz` holds. Its classes are not sorted, and the last has no row."""
    values = {
        "image": random_pixels(23, 16, 16, 3),
        "label": np.arange(23) % 3,
        "class_names": np.array(["zebra", "../x", "猫", "unused"]),
        "caption": np.array([f'a "cat", кошка\n{n}' for n in range(23)]),
        "mask": random_pixels(23, 16, 16, 1, seed=1) % 5,
        "score": np.linspace(0, 1, 23, dtype=np.float32),
    }
    np.savez("rich.npz", **values)
    return values


@pytest.fixture
def export(capsys):
    def run_export(*arguments):
        code = run(["export", *map(str, arguments), "--json", "--threads", "3"])
        output = capsys.readouterr()
        assert code == 0, output.err
        return json.loads(output.out)

    return run_export


@pytest.fixture
def refused(capsys, tmp_path):
    """The message of an export that fails, and so must leave every file as it was."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run_export(*arguments):
        before = contents()
        assert run(["export", *map(str, arguments)]) != 0
        assert contents() == before
        return capsys.readouterr().err

    return run_export
