"""Copies a run's tables into docs/performance.md, and its chart into docs/peers.svg."""

import argparse
import json
from pathlib import Path

from . import report

_HERE = Path(__file__).parent
_DOCS = _HERE.parent / "docs"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=_HERE / "results")
    results = parser.parse_args().results
    files = [path for mode in ("peers", "cliffs", "gil") for path in results.glob(f"{mode}.json")]
    if not files:
        parser.error(f"{results} holds no results. Name the folder that a run wrote to.")
    tables = {path.stem: json.loads(path.read_text())["rows"] for path in files}
    page = _DOCS / "performance.md"
    page.write_text(report.with_tables(page.read_text("utf-8"), tables), "utf-8")
    if "peers" in tables:
        (_DOCS / "peers.svg").write_text(report.chart(tables["peers"]))


if __name__ == "__main__":
    main()
