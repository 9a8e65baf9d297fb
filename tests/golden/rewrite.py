"""Rewrites expected.json and latents.tar.xz with the code of a commit.

    python tests/golden/rewrite.py COMMIT

Give a release, and only to add cases: a value that changes is a broken promise, not a stale test.
"""

import io
import json
import lzma
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=TESTS.parent)


def record(commit):
    """Runs in an empty folder, in a process that has the commit's pixfeed first on its path."""
    from golden.cases import CASES, HAS_FIXED_PATH
    from golden.inputs import tarred, write_inputs
    from golden.observe import EXPECTED, LATENTS, observe

    assert HAS_FIXED_PATH, "Run this on Linux."
    write_inputs(Path.cwd())
    cases, latents = {}, {}
    for name, case in sorted(CASES.items()):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["PIXFEED_CACHE"] = cache
            cases[name] = observe(case)
            for file in sorted(Path(cache).glob("latents/*/*")):
                if file.suffix != ".lock":
                    latents[f"{name}/{file.parent.name}/{file.name}"] = file.read_bytes()
    content = json.dumps({"commit": commit, "cases": cases}, indent=1)
    EXPECTED.write_text(content + "\n", "ascii")
    LATENTS.write_bytes(lzma.compress(tarred(latents)))


def main(commit):
    commit = git("rev-parse", "--short", commit).decode().strip()
    with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory() as work:
        with tarfile.open(fileobj=io.BytesIO(git("archive", commit, "src"))) as archive:
            archive.extractall(code, filter="data")
        env = os.environ | {"PYTHONPATH": os.pathsep.join([f"{code}/src", str(TESTS)])}
        program = f"from golden.rewrite import record; record({commit!r})"
        return subprocess.call([sys.executable, "-c", program], cwd=work, env=env)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
