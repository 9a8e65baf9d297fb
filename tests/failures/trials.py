"""What may befall a job. Each trial gives a word for what came of it, or None if it missed."""

import contextlib
import os
import re
import shutil
import signal
import time

from failures import children
from failures.children import Child
from fuzz.mutations import mutate

import pixfeed as pf


class Trials:
    KINDS = "kill_at_call", "kill_in_time", "no_room", "size_limit", "damage", "read_only", "race"

    def __init__(self, job, place):
        self.job, self.place = job, place
        os.environ["PIXFEED_CACHE"] = str(place / "cache")
        for _ in range(4):  # everything is imported and compiled before any fork
            self._clear()
            self._run()
        self._clear()
        self.calls, self.writes = children.count_calls(self._run)
        self.largest = max(path.stat().st_size for path in self._files())
        self._clear()
        start = time.perf_counter()
        Child(self._run).outcome()
        self.seconds = time.perf_counter() - start

    def one(self, kind, rng):
        """After whatever happened, the next run must be right."""
        self._clear()
        outcome = getattr(self, kind)(rng)
        self.job.check_remains(self.place)
        self._run()
        self.job.check_result(self.place)
        return outcome

    def kill_at_call(self, rng):
        """SIGKILL before any call that may change the disk."""
        number, before = rng.randrange(self.calls), self._listing()
        outcome = Child(self._run, lambda: children.die_at_call(number)).outcome()
        return self._if_cut_short(outcome, before)

    def kill_in_time(self, rng):
        """SIGKILL from outside, which may also land within a call."""
        before, child = self._listing(), Child(self._run)
        time.sleep(rng.uniform(0, self.seconds))
        os.kill(child.pid, signal.SIGKILL)
        return self._if_cut_short(child.outcome(), before)

    def no_room(self, rng):
        number = rng.randrange(self.writes)
        child = Child(self._run, lambda: children.no_room_at_call(number))
        return _named(child.outcome(), "No space left")

    def size_limit(self, rng):
        self._leave_unfinished(rng, 0.5)
        size = rng.choice([rng.randrange(self.largest), int(self.largest ** rng.random()) - 1])
        child = Child(self._run, lambda: children.limit_files(size))
        return _named(child.outcome(), "too large")

    def damage(self, rng):
        self._run()
        self._damage(rng)
        return self._recover()

    def read_only(self, rng):
        """A cache that is whole serves in full; with any other, a run may be refused."""
        is_whole = rng.random() < 0.3 and not (self.place / "home").exists()
        self._run() if is_whole else self._leave_unfinished(rng, 0.8)
        self._set_modes(0o555)
        outcome = Child(self._run, children.drop_privileges).outcome()
        self._set_modes(0o755)
        assert outcome == "right" or not is_whole, outcome
        return _named(outcome, "Permission denied")

    def race(self, rng):
        """Four start at once: on nothing, on what a kill left, or on files that are cut short."""
        self._leave_unfinished(rng, 0.5)
        if rng.random() < 0.5:
            for path in self._files("cache/index", "cache/expanded", "cache/rows"):
                os.truncate(path, path.stat().st_size // 10)
        gate, opener = os.pipe()
        racers = [Child(self._run, lambda: os.read(gate, 1)) for _ in range(4)]
        os.write(opener, bytes(4))
        outcomes = [_named(racer.outcome(), "Another export is writing") for racer in racers]
        os.close(gate)
        os.close(opener)
        assert "right" in outcomes
        self.job.check_result(self.place)
        return "some refused" if "refused" in outcomes else "right"

    def _run(self):
        self.job.run(self.place)

    def _clear(self):
        shutil.rmtree(self.place, ignore_errors=True)
        (self.place / "cache").mkdir(parents=True)
        self.job.prepare(self.place)

    def _files(self, *folders):
        paths = (path for each in folders or [""] for path in (self.place / each).rglob("*"))
        return sorted(path for path in paths if path.is_file())

    def _listing(self):
        return {path: path.stat().st_mtime_ns for path in self._files()}

    def _if_cut_short(self, outcome, before):
        assert outcome in ("killed", "right"), outcome
        return "killed" if outcome == "killed" and self._listing() != before else None

    def _leave_unfinished(self, rng, chance):
        if rng.random() < chance:
            self.kill_at_call(rng)

    def _set_modes(self, mode):
        for path in self.place, *self.place.rglob("*"):
            path.chmod(mode)

    def _damage(self, rng):
        for path in rng.choices(
            files := self._files("cache"), k=rng.choice((1, 2, 4)) * bool(files)
        ):
            with contextlib.suppress(FileNotFoundError):  # it was hit before
                way, content = rng.random(), path.read_bytes()
                if way < 0.1:
                    shutil.rmtree(path.parent)
                elif way < 0.3:
                    path.unlink()
                elif way < 0.4:
                    path.write_bytes(
                        rng.choice([bytes(len(content)), rng.choice(files).read_bytes()])
                    )
                else:
                    path.write_bytes(mutate(content, rng))

    def _recover(self):
        for advice in range(3):  # the description and the rows may both be damaged
            try:
                self._run()
            except pf.DataError as error:
                self.job.follow_advice(self.place, error)
            else:
                return "refused" if advice else "right"
        raise AssertionError("The advice did not help.")


def _named(outcome, cause):
    """A refusal must name its cause."""
    assert outcome == "right" or re.search(cause, outcome), outcome
    return outcome.partition(":")[0]
