#!/usr/bin/env bash
# Installs pixfeed as a user would, outside the checkout and with no extras: from a built wheel,
# then from the git URL of the last commit.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIXFEED_CACHE=$scratch/cache

check() {
    venv/bin/pixfeed demo --seconds 0.2 --out "$1.png"
    test -s "$1.png"
    venv/bin/python - <<'PYTHON'
import numpy as np
import pixfeed as pf

data = pf.open(np.zeros((4, 8, 8, 3), np.uint8))
with open("rows.parquet", "wb") as file:
    file.write(b"PAR1" + bytes(32) + b"PAR1")
extras = {
    "torch": lambda: pf.Loader(data, 2, to="torch"),
    "jax": lambda: pf.Loader(data, 2, to="jax"),
    "tensorflow": lambda: pf.Loader(data, 2, to="tensorflow"),
    "ray": lambda: data.resize(4).cache(fill="ray"),
    "s3fs": lambda: pf.open("s3://a/b", storage_options={"endpoint_url": "http://127.0.0.1:1"}),
    "fsspec": lambda: pf.open("memory://a/b"),
    "pyarrow": lambda: pf.open("rows.parquet"),
}
for package, use in extras.items():
    try:
        use()
    except (ModuleNotFoundError, pf.DataError) as error:
        assert package in str(error).partition("pip install")[2], error
    else:
        raise AssertionError(f"No error without {package}.")
PYTHON
}

"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps "$checkout"
venv/bin/pip install --quiet --only-binary :all: pixfeed-*.whl
check wheel
venv/bin/pip uninstall --quiet --yes pixfeed
venv/bin/pip install --quiet "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)"
check git
