"""Feeds pixfeed's parsers mutated files. Each must be read as it stands, or refused."""

import argparse
import importlib
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

from fuzz import families, runner


def main():
    parser = argparse.ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAMILY[.TARGET]", help="default: all")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("--inputs", type=int, default=100_000, help="for each target")
    amount.add_argument("--quick", action="store_true", help="as few as the tests run")
    amount.add_argument("--seed", type=int, help="save this one input, and show what it does")
    options = parser.parse_args()
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    assert "numba" not in sys.modules, "it has read its settings already"

    failed = False
    for name, kind in _targets(options.names):
        with tempfile.TemporaryDirectory(dir="/dev/shm" if sys.platform == "linux" else None) as at:
            os.environ["PIXFEED_CACHE"] = os.path.join(at, "cache")
            target = kind(Path(at))
            if options.seed is None:
                failed |= _report(name, target, target.quick if options.quick else options.inputs)
            else:
                _replay(name, target, options.seed)
    return failed


def _targets(names):
    for name in names or [each.name for each in pkgutil.iter_modules(families.__path__)]:
        family, _, only = name.partition(".")
        targets = importlib.import_module(f"fuzz.families.{family}").TARGETS
        for each in [only] if only else targets:
            yield f"{family}.{each}", targets[each]


def _report(name, target, inputs):
    before = os.times()
    counts, faults = runner.run(target, range(inputs))
    seconds = sum(os.times()[:4]) - sum(before[:4])
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())
    outcomes += f", {sum(map(len, faults.values())):,} faults"
    print(f"{name}: {inputs:,} inputs in {seconds:.0f} s of the processor: {outcomes}")
    for fault, seeds in faults.items():
        print(f"  {len(seeds):,} x {fault}. Repeat with: {name} --seed {seeds[0]}")
    sys.stdout.flush()
    return bool(faults)


def _replay(name, target, seed):
    data, path = target.input(seed), Path(tempfile.gettempdir(), f"{name}.{seed}")
    path.write_bytes(data)
    print(f"The input is in {path}", flush=True)
    runner.cap_memory()
    print(target.outcome(data))


if __name__ == "__main__":
    sys.exit(main())
