import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.skipif(not hasattr(os, "fork"), reason="trials fork"), pytest.mark.slow]


def test_the_next_run_is_right_whatever_befell_the_last():
    """In a process of its own, since this one may have threads, with which a fork is unsafe."""
    command = [sys.executable, "-m", "failures", "--trials", "4"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("4 killed") == 14
