"""What a family of fuzzing targets builds on."""

import functools
import random

from fuzz.mutations import mutate

import pixfeed as pf


class Target:
    """One parser. A module in `families/` lists its subclasses by name, in a dict `TARGETS`."""

    quick = 500  # inputs in a run of the tests, which should take a second or two
    refusals = (pf.DataError,)
    words = ()  # that mean something in this format

    def __init__(self, folder):
        self.folder = folder  # empty and its own, in memory if the system allows

    def valid(self):
        """Sound files as bytes, the same in every run."""
        raise NotImplementedError

    def mutated(self, data, rng):
        """Override it to repair checksums now and then, or the code behind them is not reached."""
        return mutate(data, rng, self.samples, self.words)

    def read(self, data):
        """All that pixfeed makes of these bytes."""
        raise NotImplementedError

    def judge(self, data, result):
        """Asserts that `result` is what the bytes say to an independent reader.

        It may return a few words, under which this input is counted in place of "read".
        """
        raise NotImplementedError

    @functools.cached_property
    def samples(self):
        return list(self.valid())

    def input(self, seed):
        rng = random.Random(seed)
        return self.mutated(rng.choice(self.samples), rng)

    def outcome(self, data):
        try:
            result = self.read(data)
        except self.refusals:
            return "refused"
        return self.judge(data, result) or "read"

    def file(self, data, name="input"):
        """The path of a file with these bytes."""
        path = self.folder / name
        path.write_bytes(data)
        return path
