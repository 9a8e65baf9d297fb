"""Optional dependencies, which are imported only when they are asked for."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs(module: str, purpose: str, install: str | None = None) -> Iterator[None]:
    """Around an import: if `module` is missing, the error says how to install it.

    It names the package, not pixfeed's extra, so the command works however pixfeed was installed.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module:  # it is there, but broken
            raise
        message = f"{purpose} needs {module}. Run: pip install {install or module}"
        raise ModuleNotFoundError(message, name=module) from error
