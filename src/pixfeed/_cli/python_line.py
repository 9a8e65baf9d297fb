"""The line of Python that does what a command line did."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pixfeed
from pixfeed._io.urls import without_credentials


class Call(NamedTuple):
    """A call that can be both made and spelled. Among its arguments, one stands for `pf.name()`."""

    name: str
    arguments: Sequence[Any]
    options: dict[str, Any]

    def on(self, owner: object) -> Any:
        arguments = (it.on(pixfeed) if isinstance(it, Call) else it for it in self.arguments)
        return getattr(owner, self.name)(*arguments, **self.options)


def python_line(variable: str, calls: Sequence[Call]) -> str:
    return f"{variable} = pf." + ".".join(map(_call, calls))


def _call(call: Call) -> str:
    options = (
        f"{name}={'...' if name == 'storage_options' else _literal(value)}"
        for name, value in call.options.items()
    )
    return f"{call.name}({', '.join([*map(_literal, call.arguments), *options])})"


def _literal(value: object) -> str:
    if isinstance(value, Call):
        return f"pf.{_call(value)}"
    if isinstance(value, str):
        text = repr(without_credentials(value))
        return text if '"' in text else f'"{text[1:-1]}"'
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    return f"slice({value.stop})" if isinstance(value, slice) else repr(value)
