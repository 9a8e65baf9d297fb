"""The public names, signatures, commands and flags, as `public.txt` records them.

Users' programs rely on each line. After an addition: python tests/test_public.py
"""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path

import typer.main

import pixfeed as pf
from pixfeed._catalog.load import DATASETS
from pixfeed._catalog.recipes.recipe import FAMILIES, recipes_of
from pixfeed._cli.main import app
from pixfeed._transforms.base import BuiltIn

RECORD = Path(__file__).with_name("public.txt")
MADE_BY_PIXFEED = pf.DataError, pf.DataWarning, pf.Dataset, pf.Rng  # their constructors are private
PROTOCOLS = "__call__", "__enter__", "__getitem__", "__iter__", "__len__"


def parameters(function, skip=0):
    """Their names, kinds and defaults."""
    found = list(inspect.signature(function).parameters.values())[skip:]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in found]))


def members(kind):
    own = [each for each in kind.__mro__ if each.__module__.startswith("pixfeed")]
    names = {name for each in own for name in vars(each)}
    if dataclasses.is_dataclass(kind):  # the constructor's line has them
        names -= {field.name for field in dataclasses.fields(kind)}
    if issubclass(kind, BuiltIn):  # all are called as (batch, rng)
        names.remove("__call__")
    for name in sorted(names):
        if name in PROTOCOLS or not name.startswith("_"):
            value = inspect.getattr_static(kind, name)
            if inspect.isfunction(value):
                yield f"    .{name}{parameters(value, 1)}"
            else:
                yield f"    .{name}" + " (settable)" * bool(getattr(value, "fset", None))


def names():
    for name in sorted(pf.__all__):
        value = getattr(pf, name)
        yield f"pf.{name}" + ("" if value in MADE_BY_PIXFEED else parameters(value))
        if inspect.isclass(value):
            yield from members(value)


def named(function, builders):
    for name, build in sorted(builders.items()):
        found = inspect.signature(build).parameters.values()
        options = (f", {each.name}=" for each in found if each.kind is each.KEYWORD_ONLY)
        yield f"pf.{function}({name!r}{''.join(options)})"


def commands(command, words):
    """As usage lines, with the defaults that are not None or False."""
    usage = []
    for each in command.params:
        spelled = "|".join(each.opts + each.secondary_opts)
        spelled = spelled if spelled.startswith("-") else spelled.upper()
        if each.required:
            usage.append(spelled)
        elif each.default is None or each.default is False:
            usage.append(f"[{spelled}]")
        else:
            usage.append(f"[{spelled}={each.default}]")
    line = " ".join([words, *usage])
    yield textwrap.fill(line, 100, subsequent_indent="    ", break_on_hyphens=False)
    for name, below in sorted(getattr(command, "commands", {}).items()):
        yield from commands(below, f"{words} {name}")


def variables():
    sources = "".join(path.read_text("utf-8") for path in Path(pf.__file__).parent.rglob("*.py"))
    return sorted(set(re.findall(r'"(PIXFEED_\w*[A-Z])"', sources)))


def surface():
    recipes = {name: each for family in FAMILIES for name, each in recipes_of(family).items()}
    parts = (
        names(),
        named("load", DATASETS),
        named("recipe", recipes),
        commands(typer.main.get_command(app), "pixfeed"),
        variables(),
    )
    return "\n\n".join(map("\n".join, parts)) + "\n"


def test_the_public_surface_is_as_recorded():
    assert surface().splitlines() == RECORD.read_text("utf-8").splitlines()


def test_every_module_is_private():
    modules = Path(pf.__file__).parent.iterdir()
    assert [path.name for path in modules if not path.name.startswith("_")] == ["py.typed"]


if __name__ == "__main__":
    RECORD.write_text(surface(), "utf-8")
