#!/usr/bin/env bash
# Runs the core tests in a new environment that has no framework:
#   PYTHON=python3.13 tests/core.sh newest [pytest's arguments]
#   tests/core.sh oldest [pytest's arguments]   # with each dependency at its floor in pyproject.toml
# Set VENV to a folder to keep the environment for another run.
set -euo pipefail
cd "$(dirname "$0")/.."
case ${1:-} in
    newest) relation='>=' ;;
    oldest) relation='==' ;;
    *) echo "Usage: $0 newest|oldest [pytest's arguments]" >&2 && exit 2 ;;
esac
shift
if [ -z "${VENV:-}" ]; then
    VENV=$(mktemp -d)
    trap 'rm -rf "$VENV"' EXIT
fi

"${PYTHON:-python3}" -m venv "$VENV"
"$VENV/bin/python" - "$relation" >"$VENV/wanted.txt" <<'PYTHON'
import sys, tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
extras = project["optional-dependencies"]
for each in project["dependencies"] + extras["parquet"] + extras["s3"] + extras["video"]:
    print(each.replace(">=", sys.argv[1]))
PYTHON
"$VENV/bin/pip" install --quiet --no-compile --only-binary :all: --requirement "$VENV/wanted.txt" \
    hypothesis psutil pytest scipy
"$VENV/bin/pip" install --quiet --no-deps --editable .
"$VENV/bin/pytest" -m "not slow" "$@"
