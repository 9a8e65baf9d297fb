"""Progress bars, on a terminal only."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Shows a bar on stderr while the block runs, and gives a function that advances it."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda _amount: None
        return
    from rich import console, markup, progress

    terminal = console.Console(stderr=True)
    with progress.Progress(console=terminal, transient=True, redirect_stdout=False) as bars:
        # A description may quote a file name.
        shown = "".join(each if each.isprintable() else "?" for each in description)
        task = bars.add_task(markup.escape(shown), total=total)
        yield lambda amount: bars.advance(task, amount)
