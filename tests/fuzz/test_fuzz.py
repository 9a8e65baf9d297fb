import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz import families
from support import run_python

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="the runner forks"),
    pytest.mark.slow,  # bounds are checked in any case
]
TESTS = Path(__file__).parent.parent


@pytest.mark.parametrize("family", [each.name for each in pkgutil.iter_modules(families.__path__)])
def test_mutated_files_are_read_as_they_stand_or_refused(family):
    command = [sys.executable, "-m", "fuzz", family, "--quick"]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " 0 faults" in done.stdout


def test_a_file_past_a_limit_is_refused_under_the_cap_on_memory():
    command = [sys.executable, "-m", "fuzz.oversized"]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")
def test_each_kind_of_fault_is_noticed_and_has_its_seed(tmp_path):
    code = """
        import ctypes, json, pathlib, sys
        import pixfeed as pf
        from fuzz import runner, target

        def refuse():
            raise pf.DataError

        class Faulty(target.Target):
            samples = ["0"]
            def input(self, seed):
                return ["0", "ctypes.string_at(0)", "refuse()", "sum(range(10**15))",
                        "bytearray(600 << 20)", "1", "0"][seed]
            def read(self, data):
                return eval(data)
            def judge(self, data, result):
                assert result == 0

        print(json.dumps(runner.run(Faulty(pathlib.Path(sys.argv[1])), range(7), seconds=1)))
    """
    counts, faults = json.loads(run_python(code, tmp_path, cwd=TESTS))
    assert counts == {"read": 2, "refused": 1}
    assert {fault.split(" in ")[0]: seeds for fault, seeds in faults.items()} == {
        "a crash with status -11": [1],
        "a hang": [3],
        "MemoryError": [4],
        "AssertionError": [5],
    }
