"""Runs a generator in a new process, for libraries that crash on a damaged file."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


class ChildError(Exception):
    """The generator raised, or its process died."""


def isolated(generator: Callable[..., Iterator[Item]], *arguments: Any) -> Iterator[Item]:
    """The child imports the generator's module, so that should import little.

    Unlike with `multiprocessing`, it neither forks nor runs the user's script again.
    """
    command = [sys.executable, "-P", "-W", "ignore", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as child:
        assert child.stdin is not None
        assert child.stdout is not None
        try:
            with child.stdin:
                pickle.dump((generator, arguments), child.stdin)
            while (message := pickle.load(child.stdout))[0] == "item":
                yield message[1]
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise ChildError(f"its reader crashed with status {child.wait()}") from None
        finally:
            child.kill()
    if message[0] == "error":
        raise ChildError(message[1])


def _serve() -> None:
    generator, arguments = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as out:
        os.dup2(2, 1)  # whatever a library prints must not get among the messages
        try:
            for item in generator(*arguments):
                pickle.dump(("item", item), out, 5)
        except Exception as error:
            pickle.dump(("error", str(error) or type(error).__name__), out)
        else:
            pickle.dump(("end", None), out)


if __name__ == "__main__":
    _serve()
