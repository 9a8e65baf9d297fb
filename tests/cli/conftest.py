import json
from typing import NamedTuple

import pytest

from pixfeed._cli.main import run


class Done(NamedTuple):
    code: int
    out: str
    err: str


class Command:
    """Runs `pixfeed` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        code = run(list(map(str, arguments)))
        return Done(code, *self._capsys.readouterr())

    def json(self, *arguments, code=0):
        done = self(*arguments, "--json")
        assert done.code == code, done.err
        return json.loads(done.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
