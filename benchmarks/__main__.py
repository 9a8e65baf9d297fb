"""Measures pixfeed beside its peers, away from its tuned path, and under the GIL."""

import argparse
import contextlib
import hashlib
import json
import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from . import report
from .contenders import CONTENDERS
from .inputs import Inputs
from .runner import Runner, TrialError
from .trial import Trial
from .workloads import BATCHES, CORES, FIRST_EPOCHS, OPTIONS, SHAPES, WORKLOADS

_HERE = Path(__file__).parent
_MODES = ["peers", "cliffs", "gil"]


def _trials(mode: str, workload: str, contenders: list[str]) -> list[Trial]:
    if mode == "peers":
        return [Trial(workload, name) for name in contenders if workload in CONTENDERS[name][1]]
    if mode == "gil":
        variants = [None, "GIL", "busy thread"]
    else:
        variants = [None, *SHAPES, *BATCHES, *OPTIONS] if workload == "arrays" else []
        variants += [name for name, workloads in FIRST_EPOCHS.items() if workload in workloads]
    return [Trial(workload, "pixfeed", variant) for variant in variants]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    for flag, names in ("modes", _MODES), ("workloads", WORKLOADS), ("contenders", CONTENDERS):
        options = {"choices": names, "default": [*names], "help": ", ".join(names)}
        parser.add_argument(f"-{flag[0]}", f"--{flag}", nargs="+", metavar="NAME", **options)
    add = parser.add_argument
    add("--rounds", type=int, default=3, help="turns for each contender (3)")
    add("--seconds", type=float, default=1.0, help="how long a turn is timed, at least (1)")
    add("--photos", type=Path, help="128 or more photos to cut the inputs from (made ones)")
    add("--peers", type=Path, default=_HERE / ".peers", help="the peers' virtual environment")
    add("--inputs", type=Path, default=_HERE / ".inputs", help="where inputs are kept")
    add("--out", type=Path, default=_HERE / "results", help="where results are written")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    return arguments


def _machine(runner: Runner) -> dict[str, object]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    names = r"pixfeed|num(py|ba)|pillow|torch.*|tensorflow.*|nvidia.dali.*|"
    names += "|".join(map(re.escape, CONTENDERS))
    listing = "import importlib.metadata as m\nfor d in m.distributions(): print(d.name, d.version)"
    versions = {}
    for side in "pixfeed", "peers":
        if Path(python := runner.python(side)).exists():
            lines = subprocess.check_output([python, "-c", listing], text=True).splitlines()
            versions[side] = sorted(line for line in lines if re.match(f"({names}) ", line))
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": CORES,
        "memory": psutil.virtual_memory().total,
        "load": os.getloadavg()[0],
        "python": platform.python_version(),
        "versions": versions,
    }


def _rounds(runner: Runner, trials: list[Trial], count: int) -> tuple[dict, dict]:
    """Each trial's results, and why the others have none. Every other round runs backwards."""
    results, failures = {trial: [] for trial in trials}, {}
    with contextlib.ExitStack() as stack:
        running = {t: stack.enter_context(contextlib.closing(runner.rounds(t))) for t in results}
        for number in range(count):
            for trial in list(results)[:: -1 if number % 2 else 1]:
                try:
                    results[trial].append(next(running[trial]))
                    outcome = f"{results[trial][-1]['rate']:,.0f} images/s"
                except TrialError as error:
                    del results[trial]
                    failures[trial] = outcome = str(error)
                print(f"round {number + 1}, {_name(trial)}: {outcome}", file=sys.stderr)
    return results, failures


def _name(trial: Trial) -> str:
    return ", ".join(filter(None, trial))


def _write(out: Path, setting: dict, wanted: dict, results: dict, failures: dict) -> dict:
    """Gives each mode's rows, and its notes on the trials that were left out."""
    summary, tables = report.summarise(results), {}
    for mode, trials in wanted.items():
        rows = [summary[trial] for trial in trials if trial in summary]
        left_out = {_name(trial): failures[trial] for trial in trials if trial in failures}
        record = setting | {"rows": rows, "left_out": left_out}
        (out / f"{mode}.json").write_text(json.dumps(record, indent=1))
        notes = "".join(f"\nLeft out: {name}: {why}\n" for name, why in left_out.items())
        (out / f"{mode}.md").write_text(report.markdown(mode, rows) + notes, "utf-8")
        if mode == "peers":
            (out / "peers.svg").write_text(report.chart(rows))
        tables[mode] = rows, notes
    return tables


def main() -> int:
    arguments = _arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the trial is stopped too
    photos = arguments.photos and arguments.photos.expanduser().resolve()
    origin = hashlib.sha256(bytes(photos)).hexdigest()[:12] if photos else "made"
    inputs = Inputs(arguments.inputs.expanduser().resolve() / origin, photos)
    runner = Runner(inputs, arguments.peers.expanduser().absolute(), arguments.seconds)
    setting = {"machine": _machine(runner), "photos": "own" if photos else "made"}
    arguments.out.mkdir(parents=True, exist_ok=True)

    wanted = {mode: [] for mode in arguments.modes}
    results, failures = {}, {}
    for workload in dict.fromkeys(arguments.workloads):
        trials = {mode: _trials(mode, workload, arguments.contenders) for mode in wanted}
        for mode, some in trials.items():
            wanted[mode] += some
        done, failed = _rounds(
            runner, [t for some in trials.values() for t in some], arguments.rounds
        )
        results |= done
        failures |= failed
        _write(arguments.out, setting, wanted, results, failures)  # a stopped run keeps these

    for mode, (rows, notes) in _write(arguments.out, setting, wanted, results, failures).items():
        report.print_table(mode, rows)
        print(notes)
    print(f"Written to {arguments.out}")
    return any(trial.contender == "pixfeed" for trial in failures)


if __name__ == "__main__":
    sys.exit(main())
