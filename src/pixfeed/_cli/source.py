"""SOURCE and its flags, which every command takes in the same way."""

import ast
import dataclasses
import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from pixfeed._cli.python_line import Call, python_line
from pixfeed._cli.terminal import complain
from pixfeed._util.arguments import check_options, keyword_options, one_of
from pixfeed._util.errors import DataError, Message, SplitNeededError
from pixfeed._util.lazy import lazy

if TYPE_CHECKING:
    from pixfeed._dataset.dataset import Dataset
    from pixfeed._dataset.table import Table
    from pixfeed._loader.loader import Loader

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_USUAL_ORDER = {"train": 0, "valid": 1, "test": 2}
_SECRETS = "key", "secret", "token", "username", "password"
_OPEN_FLAGS: tuple[str, ...]
_OPEN_FLAGS = "image", "label", "fields", "masks", "axes", "label_offset", "mode", "plain_convert"
_OPEN_FLAGS += "latents", "videos", "alpha", "color", "max_pixels"
_OPEN_FLAGS += "index", "skip_damaged", "caption", "missing_caption", "layout", "encoding"


def _flag(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


class Opened(NamedTuple):
    data: "Dataset"
    loader: "Loader | None"  # a recipe's; it has started no thread yet
    python: str  # the line that does the same, without any credentials

    @property
    def table(self) -> "Table":
        from pixfeed._dataset.dataset import table_of

        return table_of(self.data)


class Unopened(NamedTuple):
    source: "Source"
    error: DataError


@dataclasses.dataclass(frozen=True)
class Source:
    """What the user typed. Each field is a parameter of the commands that are `@takes_source`."""

    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE",
            help="Paths, globs or URLs; FIELD=PATH pairs to join; or a name from `pixfeed list`.",
        ),
    ]
    split: Annotated[str | None, _flag("NAME", "train, valid or test.")] = None
    root: Annotated[str | None, _flag("FOLDER", "Where a named dataset or recipe lies.")] = None
    image: Annotated[str | None, _flag("KEY", "The key of the main image.")] = None
    label: Annotated[str | None, _flag("KEY", "The key of the label.")] = None
    caption: Annotated[str | None, _flag("KEY", "The column, key or sidecar of the text.")] = None
    missing_caption: Annotated[
        str | None, _flag("empty|folder", "What an image without a caption gets.")
    ] = None
    layout: Annotated[str | None, _flag("NAME", "How files make rows, such as plain.")] = None
    encoding: Annotated[str | None, _flag("NAME", "Of tables and sidecars, such as gbk.")] = None
    fields: Annotated[str | None, _flag("A,B", "The fields to keep.")] = None
    masks: Annotated[str | None, _flag("A,B", "The fields whose pixels are ids.")] = None
    axes: Annotated[str | None, _flag("LETTERS", "An array's layout, such as NCHW.")] = None
    latents: Annotated[
        str | None, _flag("FORM", "The arrays are latents: mean-std, mean-logvar or values.")
    ] = None
    label_offset: Annotated[int | None, _flag("N", "Added to each class label.")] = None
    mode: Annotated[str | None, _flag("RGB|L|RGBA|native", "The channels of images.")] = None
    alpha: Annotated[str | None, _flag("white|drop", "What becomes of transparency.")] = None
    color: Annotated[str | None, _flag("srgb", "Convert by the embedded ICC profile.")] = None
    max_pixels: Annotated[int | None, _flag("N", "Larger images are refused.")] = None
    plain_convert: Annotated[
        bool, _flag(None, "Decode with Pillow's convert alone.", "--plain-convert")
    ] = False
    videos: Annotated[
        bool, _flag(None, "Take videos beside stills, and animations as videos.", "--videos")
    ] = False
    index: Annotated[str | None, _flag("FOLDER", "Indexes that `pixfeed index --to` wrote.")] = None
    skip_damaged: Annotated[
        bool, _flag(None, "Leave out damaged tars and zips.", "--skip-damaged")
    ] = False
    settings: Annotated[
        list[str] | None,
        _flag("NAME=VALUE", "Any other option, such as rows=1000. Repeatable.", "--set"),
    ] = None
    storage: Annotated[
        list[str] | None,
        _flag("NAME=VALUE", "For a URL's file system, such as anon=true. Repeatable.", "--storage"),
    ] = None
    limit: Annotated[int | None, _flag("N", "Keep at most the first N rows.")] = None
    resize: Annotated[str | None, _flag("SIZE", "A side, or HEIGHT,WIDTH.")] = None
    buckets: Annotated[
        str | None, _flag("SIDE[,STEP]", "Resize into aspect buckets of SIDE x SIDE pixels.")
    ] = None
    crop: Annotated[
        str | None, _flag("CROP", "center, cover, stretch, adm, ..., or LEFT,TOP,RIGHT,BOTTOM.")
    ] = None
    filter: Annotated[str | None, _flag("NAME", "lanczos, bicubic, bilinear, box, nearest.")] = None
    clips: Annotated[
        str | None,
        _flag("LENGTH[,STEP]", "Cut videos or folders of frames. A LENGTH of 17/33 makes buckets."),
    ] = None
    fps: Annotated[float | None, _flag("RATE", "The clips' frames a second.")] = None

    @lazy
    def function(self) -> str:
        """Either "open", "load" or "recipe". Without --root, a path wins over a name."""
        from pixfeed._catalog import load
        from pixfeed._catalog.recipes import recipe

        word = self.words[0]
        if len(self.words) == 1 and (self.root is not None or not os.path.lexists(word)):
            family, slash, _ = word.partition("/")
            if word in load.DATASETS:
                return "load"
            if slash and family in recipe.FAMILIES and not _is_in_folder(word, self.root):
                return "recipe"
            if self.root is not None and not re.search(r"[/\\.=]", word):
                one_of("With --root, SOURCE", word, load.DATASETS)
        return "open"

    def open(self, **loader_options: Any) -> Opened:
        """The prepared data. `loader_options` go to a recipe's Loader; --set overrides them."""
        import pixfeed

        settings = {name: _value(text) for name, text in _assignments("--set", self.settings)}
        steps = self._steps(settings)
        first = self._first_call(settings)
        if self.function == "recipe":
            if steps:
                raise ValueError(
                    f"{self.words[0]} prepares its own images, so it takes no --resize, "
                    "--buckets or --clips. Change the recipe's options with --set."
                )
            options: dict[str, Any] = {"rank": 0, "world_size": 1} | loader_options | first.options
            loader = pixfeed.recipe(*first.arguments, **options)
            return Opened(loader.dataset, loader, python_line("loader", [first]))
        try:
            data = first.on(pixfeed)
        except DataError as error:
            raise self._with_nearest_name(error) from None
        if self.limit is not None:
            steps.append(Call("select", [slice(self.limit)], {}))
        for step in steps:
            data = step.on(data)
        return Opened(data, None, python_line("data", [first, *steps]))

    def with_settings(self, **settings: object) -> "Source":
        added = [f"{name}={value!r}" for name, value in settings.items() if value is not None]
        return dataclasses.replace(self, settings=[*(self.settings or ()), *added])

    def open_options(self) -> dict[str, Any]:
        """The arguments of the first call, from the flags and from --set."""
        settings = {name: _value(text) for name, text in _assignments("--set", self.settings)}
        self._steps(settings)
        return self._first_call(settings).options

    def _first_call(self, settings: dict[str, Any]) -> Call:
        import pixfeed

        if self.limit is not None and self.limit < 1:
            raise ValueError(f"--limit must be at least 1, not {self.limit}.")
        for name in sorted(settings.keys() & {"root", "split"}):  # commands must know these
            raise ValueError(f"Give {name} with --{name}, not with --set.")
        flags = {name: getattr(self, name) for name in ("root", "split", *_OPEN_FLAGS)}
        options = {
            name: value for name, value in flags.items() if value is not None and value is not False
        }
        for name in options.keys() & {"fields", "masks"}:
            options[name] = [each.strip() for each in options[name].split(",") if each.strip()]
        if self.storage:  # a key stays text, even if it looks like a number
            options["storage_options"] = {
                name: text if name in _SECRETS else _value(text)
                for name, text in _assignments("--storage", self.storage)
            }
        if self.function == "open":
            if self.root is not None:
                raise ValueError("--root is for the names of `pixfeed list`. A path needs none.")
            check_options("A path", settings, keyword_options(pixfeed.open))
            return Call("open", [self.paths()], options | settings)
        if self.function == "recipe" and self.limit is not None:
            options["limit"] = self.limit
        return Call(self.function, self.words, options | settings)

    def paths(self) -> Any:
        """A path, a list of them, or a dict of those. A path without a field is the image's."""
        by_field: dict[str, list[str]] = {}
        for word in self.words:
            pair = None if os.path.lexists(word.partition("/")[0]) else _ASSIGNMENT.fullmatch(word)
            field, path = pair.groups() if pair else ("", word)
            by_field.setdefault(field, []).append(path)
        if list(by_field) == [""]:
            return self.words[0] if len(self.words) == 1 else self.words
        if by_field.keys() >= {"", "image"}:
            raise ValueError(f"{by_field[''][0]} has no field. Write it as FIELD=PATH.")
        return {
            field or "image": paths if paths[1:] else paths[0] for field, paths in by_field.items()
        }

    def _steps(self, settings: dict[str, Any]) -> list[Call]:
        """The calls on the dataset. They take their own options out of `settings`."""

        def take(*names: str) -> dict[str, Any]:
            return {name: settings.pop(name) for name in names if name in settings}

        steps = []
        options = take("conditioning", "draft") if self.resize or self.buckets else {}
        if self.crop is not None:
            is_box = "," in self.crop
            box = "LEFT,TOP,RIGHT,BOTTOM"
            options["crop"] = _numbers("--crop", self.crop, box, 4, 4) if is_box else self.crop
        if self.filter is not None:
            options["filter"] = self.filter
        if self.buckets is not None:
            if self.resize is not None:
                raise ValueError("Give either --resize or --buckets.")
            side, *step = _numbers("--buckets", self.buckets, "SIDE[,STEP]", 1, 2)
            buckets = {"area": side * side} | ({"step": step[0]} if step else {})
            steps.append(
                Call(
                    "resize",
                    [Call("Buckets", [], buckets | take("max_aspect", "upscale"))],
                    options,
                )
            )
        elif self.resize is not None:
            size = _numbers("--resize", self.resize, "a side or HEIGHT,WIDTH", 1, 2)
            steps.append(Call("resize", [size if size[1:] else size[0]], options))
        elif options:
            raise ValueError(f"--{next(iter(options))} needs a size. Add one, as in --resize 64.")
        if self.clips is not None:
            *others, last = self.clips.split("/")
            length, *step = _numbers("--clips", last, "LENGTH[,STEP]", 1, 2)
            lengths = [_numbers("--clips", each, "LENGTH/LENGTH", 1, 1)[0] for each in others]
            options = take("by", "drop_short") | ({} if self.fps is None else {"fps": self.fps})
            steps.append(Call("clips", [[*lengths, length] if others else length, *step], options))
        elif self.fps is not None:
            raise ValueError("--fps is the rate of clips. Give their length, as in --clips 17.")
        return steps

    def _with_nearest_name(self, error: DataError) -> DataError:
        import difflib

        from pixfeed._catalog import load

        word = self.words[0]
        if self.function != "open" or len(self.words) > 1 or os.path.lexists(word):
            return error
        nearest = difflib.get_close_matches(word.lower(), load.DATASETS, n=1, cutoff=0.7)
        if not nearest:
            return error
        return DataError(Message(error, "Or did you mean the dataset {}?", nearest[0]))


def takes_source(command: Callable[..., None]) -> Callable[..., None]:
    """Puts SOURCE and its flags in the place of the command's first parameter, a `Source`.

    Help is plain text, and is rewrapped but for paragraphs that start with a backspace (\\b).
    """
    shared = inspect.signature(Source).parameters
    own = list(inspect.signature(command).parameters.values())[1:]
    words, *flags = shared.values()
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (words, *own, *flags)]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(Source(**{name: arguments.pop(name) for name in shared}), **arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def open_splits(source: Source) -> dict[str | None, Opened | Unopened]:
    """The chosen split, or else each one. A source without splits has the one key None.

    A recipe is one pipeline, so it has only the split that it would take in Python.
    """
    from pixfeed._catalog.summaries import SUMMARIES

    if source.function == "load" and source.split is None:
        names = list(SUMMARIES[source.words[0]].splits)
    else:
        first = _attempt(source)
        if not (isinstance(first, Unopened) and isinstance(first.error, SplitNeededError)):
            return {source.split: first}
        names = sorted(filter(None, first.error.splits), key=lambda n: (_USUAL_ORDER.get(n, 3), n))
        if None in first.error.splits:
            complain("Warning", "Data outside the splits is left out. Give its path to see it.")
    return {name: _attempt(dataclasses.replace(source, split=name)) for name in names}


def _attempt(source: Source) -> Opened | Unopened:
    try:
        return source.open()
    except DataError as error:
        return Unopened(source, error)


def _assignments(flag: str, texts: list[str] | None) -> list[tuple[str, str]]:
    pairs = [_ASSIGNMENT.fullmatch(text.strip()) for text in texts or ()]
    if None in pairs:  # the text is not repeated, since it may be a secret
        raise ValueError(f"{flag} takes NAME=VALUE, where NAME is a name as in Python.")
    return [(pair[1], pair[2]) for pair in pairs if pair]


def _value(text: str) -> Any:
    """A Python literal, or else the text itself."""
    words = {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text


def _numbers(flag: str, text: str, form: str, fewest: int, most: int) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not fewest <= len(parts) <= most or not all(part.isdecimal() for part in parts):
        raise ValueError(f"{flag} takes {form} in whole numbers, not {text!r}.")
    return tuple(map(int, parts))


def _is_in_folder(word: str, root: str | None) -> bool:
    """Whether this is a glob within a folder that happens to be named like a family of recipes."""
    return root is None and os.path.isdir(word.partition("/")[0]) and bool(set(word) & set("*?[{"))
