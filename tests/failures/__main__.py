"""Kills, starves, damages and races runs that write. The next run must give the right bytes."""

import argparse
import contextlib
import faulthandler
import itertools
import os
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from failures.jobs import JOBS
from failures.trials import Trials


def main():
    parser = argparse.ArgumentParser("failures", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="JOB[.KIND]", help="default: all")
    parser.add_argument("--trials", type=int, default=100, help="of each kind, for each job")
    options = parser.parse_args()
    faulthandler.enable()
    warnings.filterwarnings("ignore", ".*Cannot write to the cache folder")
    os.umask(0o022)
    for name, _, only in (each.partition(".") for each in options.names or JOBS):
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o755)  # for the user without privileges
            os.environ["PIXFEED_CACHE"] = os.path.join(folder, "cache")
            with contextlib.closing(JOBS[name](Path(folder))) as job:
                trials = Trials(job, Path(folder, "place"))
                for kind in [only] if only else Trials.KINDS:
                    if kind not in job.skipped:
                        _report(f"{name}.{kind}", _outcomes(trials, kind), options.trials)


def _outcomes(trials, kind):
    for seed in itertools.count():
        try:
            yield trials.one(kind, random.Random(seed))
        except Exception as error:
            error.add_note(f"In {kind}, with the seed {seed}.")
            raise


def _report(title, outcomes, trials):
    hits = filter(None, itertools.islice(outcomes, 100 * trials))
    counts = Counter(itertools.islice(hits, trials))
    assert counts.total() == trials, f"Nearly all trials of {title} missed."
    print(f"{title}:", ", ".join(f"{n} {word}" for word, n in counts.most_common()), flush=True)


if __name__ == "__main__":
    sys.exit(main())
