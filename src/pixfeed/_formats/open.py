"""`pf.open`: checks its arguments, reads each source, and wraps the table in a Dataset."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.text import UNSTORABLE, TextColumn, several
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.fill.run import PLACES
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats import saved
from pixfeed._formats.arrays.named import read_array
from pixfeed._formats.detect import read_files
from pixfeed._formats.format import USUAL_MASKS, Request
from pixfeed._formats.hugging_face import is_hugging_face, read_hugging_face
from pixfeed._formats.join import (
    DICT,
    column_for,
    join,
    join_to,
    keyed_values,
    warn_of_dropped,
    with_numbers,
)
from pixfeed._formats.labels import check_named, checked_labels, number_names
from pixfeed._formats.latents.column import FORMS
from pixfeed._formats.latents.read import as_latents, for_arrays, read_latents
from pixfeed._formats.rows import as_stackable, has_items, read_rows
from pixfeed._formats.splits import standard_split
from pixfeed._image.decoding import Decoding
from pixfeed._io.packed import Strings
from pixfeed._io.sources import list_source
from pixfeed._io.urls import shown
from pixfeed._transforms.spec import Kind
from pixfeed._util.arguments import flag, one_of, whole_number
from pixfeed._util.errors import DataError, Message
from pixfeed._util.limits import MAX_PIXELS

Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Path | Sequence[Path] | NDArray[Any]


class Indexed(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, row: Any, /) -> Any: ...


def open(
    source: Source | Indexed | Mapping[str, Source | Dataset | Indexed],
    split: str | None = None,
    *,
    image: str | None = None,
    label: str | None = None,
    caption: str | None = None,
    missing_caption: Literal["empty", "folder"] | None = None,
    layout: str | None = None,
    encoding: str | None = None,
    videos: bool = False,
    latents: Literal["mean-std", "mean-logvar", "values"] | None = None,
    fields: Sequence[str] | None = None,
    masks: Sequence[str] = USUAL_MASKS,
    axes: str | None = None,
    label_offset: int = 0,
    mode: Literal["RGB", "L", "RGBA", "native"] = "RGB",
    alpha: Literal["white", "drop"] = "white",
    color: Literal["srgb"] | None = None,
    max_pixels: int = MAX_PIXELS,
    plain_convert: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    key: str | None = None,
    thread_safe: bool = True,
    index: Path | None = None,
    fill: Literal["threads", "ray"] = "threads",
    skip_damaged: bool = False,
) -> Dataset:
    """Opens a dataset where it lies. The format is found from the content.

    >>> pf.open({"image": np.zeros((100, 28, 28), np.uint8), "label": np.arange(100)})
    Dataset of 100 rows from an array
      image  uint8 (28, 28, 1)
      label  int64 ()

    Args:
        source: A file, a folder, a glob, a pattern such as "shard-{000..127}.tar", a list of
            those (as paths or URLs), or an array, which is not copied and must stay unchanged. A
            dict of sources, Datasets or lists gives one field each; files are joined by stem, the
            rest by row. Or your own rows: any object with `__len__` and `__getitem__`, whose items
            are images (arrays, PIL images or encoded bytes), (image, label) pairs or dicts.
        split: "train", "valid" or "test", where the source has several.
        image: The source's key for the main image, where that is ambiguous.
        label: Likewise, for the label.
        caption: The column, key or sidecar suffix that holds the text.
        missing_caption: What an image without a caption gets: "", or the name of its folder. The
            default is an error, except in kohya's folders, where it is the folder's text.
        layout: How the files of a folder or archive make rows, as `pixfeed info` names it. With
            "plain", every image file is a row and nothing is inferred. "torchvision" adds to that
            ImageFolder's classes: the top folders, ranked as text.
        encoding: Of tables and sidecars that are not Unicode, such as "gbk".
        videos: Take the videos of a source that has stills too. A still is then a clip of one
            frame, and an animated GIF, WebP or AVIF is a video. Videos alone need no option.
        latents: The arrays are another trainer's latents, with channels first: a mean and then a
            deviation or a log-variance, or "values" that are drawn already.
        fields: The fields to keep. The default is all.
        masks: The fields whose pixels are ids: they are never scaled or blended.
        axes: An array's layout where its shape is ambiguous, such as "NCHW" or "TNHWC".
        label_offset: Added to each class label; -1 suits labels that start at 1.
        mode: The channels that encoded images are given. Arrays keep their own. "native" keeps
            each file's dtype and channels, and no channel counts as alpha.
        alpha: Transparent pixels are laid on white, or "drop" shows the colours under them.
        color: "srgb" converts by the embedded ICC profile. The default keeps the stored values.
        max_pixels: Larger images are refused, since a damaged header could claim any size.
        plain_convert: Decode with nothing but Pillow's `convert(mode)`, as most published code
            does: EXIF tags and transparency are ignored, and 16-bit grey is clipped.
        storage_options: For a URL's file system, as fsspec takes them: keys, an endpoint, headers.
        key: Stands for the content of your own rows; change it with them. `cache` and `encode`
            need it.
        thread_safe: Several threads fetch your own rows at once. With False, they take turns.
        index: The folder or URL that `pixfeed index --to` wrote for these tars, which spares this
            machine from reading them through.
        fill: Where tars are indexed: in this process, or as tasks on a "ray" cluster.
        skip_damaged: Leave out the tars and zips that are cut off or damaged, with a warning.
    """
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}.")
    texts = {"image": image, "label": label, "caption": caption, "layout": layout, "axes": axes}
    for name, value in texts.items():
        if value is not None and not isinstance(value, str):
            raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
    request = Request(
        source="",
        split=None if split is None else standard_split(split),
        image=image,
        label=label,
        fields=None if fields is None else _names("fields", fields),
        masks=_names("masks", masks),
        axes=axes,
        decoding=Decoding.checked(mode, plain_convert, alpha, color, max_pixels),
        storage_options=storage_options or {},
        caption=caption,
        key=key,
        thread_safe=flag("thread_safe", thread_safe),
        index=None if index is None else os.fsdecode(index),
        fill=one_of("fill", fill, PLACES),
        skip_damaged=flag("skip_damaged", skip_damaged),
        missing_caption=missing_caption,
        layout=layout,
        videos=flag("videos", videos),
        latents=None if latents is None else one_of("latents", latents, FORMS),
        encoding=None if encoding is None else _codec(encoding),
    )
    if missing_caption is not None:
        one_of("missing_caption", missing_caption, ("empty", "folder"))
    if request.fields == ():
        raise ValueError(Message("fields is empty.", "Name at least one, or leave {fields} out."))
    offset = whole_number("label_offset", label_offset, -(10**6), 10**6)
    if isinstance(source, Dataset):
        raise TypeError("source is a Dataset already. Add fields with data.join or data.map.")
    if not isinstance(source, Mapping) or is_hugging_face(source):
        return Dataset(_finish(_read(source, request), request, offset))
    if not source or not all(isinstance(field, str) for field in source):
        raise ValueError('A dict of sources needs field names as keys, as in {"image": path}.')
    sources = {field: _as_values(field, each, request) for field, each in source.items()}
    if split is not None and not any(map(_as_paths, sources.values())):
        raise DataError(
            Message(
                f"Arrays, lists and Datasets have no split {request.split!r}.",
                "Leave {split} out, or hold rows out with data.split.",
            )
        )
    parts = _read_fields(sources, request)
    table = _finish(join(parts), request, offset)
    if request.fields is None:
        warn_of_dropped({f: p for f, p in parts.items() if isinstance(sources[f], Dataset)}, table)
    return Dataset(table)


def joined(table: Table, sources: Mapping[str, object]) -> Table:
    """`data.join`."""
    if not sources:
        raise TypeError("join needs a source for each new field, as in data.join(score=values).")
    request = Request("", None, None, None, None, USUAL_MASKS, None, Decoding())
    request, parts = _beside(table, request), {}
    for field, source in sources.items():
        if field in ("index", "padding"):
            raise ValueError(f"The Loader adds the field {field!r}. Choose another name.")
        names, values = keyed_values(source)
        part = _read_field(field, _as_values(field, values, request, names is not None), request)
        if names is not None:
            part = part.replace(origin=part.origin._replace(source=DICT, names=names))
        parts[field] = with_numbers(field, part) if _as_paths(source) and names is None else part
    return _finish(join_to(table, parts), request, 0)


def _read(source: object, request: Request) -> Table:
    if request.latents and not (hasattr(source, "__array__") or _as_paths(source)):
        problem = f"Latents are read from files or an array, not from {type(source).__name__}."
        raise TypeError(Message(problem, "Stack them into an array, or leave {latents} out."))
    if is_hugging_face(source):
        return read_hugging_face(source, request)
    if isinstance(source, np.ndarray) and source.dtype == object and source.ndim == 1:
        return read_rows(source, request)  # images of mixed sizes
    if hasattr(source, "__array__"):
        array, request = np.asarray(source), dataclasses.replace(request, source="an array")
        if request.latents:
            return as_latents(read_array(array, for_arrays(request, array.ndim)), request)
        return read_array(array, request)
    paths = _as_paths(source)
    if not paths and has_items(source):
        return read_rows(source, request)
    if not paths:
        raise TypeError(
            "source must be a path, a list of paths, an array, an object with __len__ and "
            "__getitem__, or a dict of those, not "
            f"{'an empty list' if source == [] else type(source).__name__}."
        )
    described = shown(paths[0]) + f" and {len(paths) - 1:,} more" * (len(paths) > 1)
    files, clutter, is_folder = list_source(paths, request.storage_options)
    request = dataclasses.replace(
        request, source=described, is_folder=is_folder, is_list=len(paths) > 1
    )
    read = saved.read if saved.is_saved(files) else read_latents if request.latents else read_files
    table = read(files, request)
    origin = table.origin._replace(ignored=table.origin.ignored + clutter, options=request.options)
    return table.replace(origin=origin)


def _read_fields(sources: Mapping[str, object], request: Request) -> dict[str, Table]:
    """The image is read first, since its size tells other images from embeddings."""
    if "image" not in sources:
        return {field: _read_field(field, each, request) for field, each in sources.items()}
    main = _read_field("image", sources["image"], request)
    request = _beside(main, request)
    return {
        field: main if field == "image" else _read_field(field, each, request)
        for field, each in sources.items()
    }


def _beside(main: Table, request: Request) -> Request:
    request = dataclasses.replace(request, image_rows=len(main))
    if "image" in main.fields and len(shape := main.fields["image"].shape) >= 3:
        return dataclasses.replace(request, image_size=(shape[-3] or 1, shape[-2] or 1))
    return request


def _read_field(field: str, source: object, request: Request) -> Table:
    if isinstance(source, Dataset):
        table = table_of(source)
        _check_masks(field, table, request)
        return table
    if isinstance(source, np.ndarray) and source.ndim == 1 and source.dtype.kind in "OSUT":
        texts = [_as_text(field, row, value) for row, value in enumerate(source.tolist())]
        if field != "label":
            return Table({field: TextColumn(Strings.of(texts))}, Origin("an array"))
        check_named(texts, repr(field))
        numbers, classes = number_names(texts)
        return Table({field: ArrayColumn(numbers)}, Origin("an array"), classes)
    field_request = dataclasses.replace(
        request,
        split=None if hasattr(source, "__array__") else request.split,
        image=request.image if field == "image" else None,
        label=request.label if field == "label" else None,
        caption=request.caption if field == "caption" else None,
        fields=("image",) if field == "image" else None,
        masks=(*request.masks, "image") if request.kind_of(field) == Kind.MASK else request.masks,
        latents=request.latents if field == "image" else None,
        field=field,
    )
    return _read(source, field_request)


def _check_masks(field: str, table: Table, request: Request) -> None:
    """Opened images cannot become masks: decoding has turned a palette's ids into colours."""
    is_new_mask = request.kind_of(field) == Kind.MASK and field not in table.columns
    if is_new_mask and column_for(field, table).spec.kind == Kind.IMAGE:
        raise DataError(
            f"{table.origin.source} was opened as images, so the ids of {field!r} would be "
            'scaled and blended. Give the source itself, or open it with masks=["image"].'
        )


def _as_values(field: str, source: object, request: Request, is_keyed: bool = False) -> object:
    """Turns a list of values into an array, unless they are paths, or images that do not stack."""
    if not isinstance(source, list | tuple | range):
        return np.asarray(source) if hasattr(source, "__array__") else source
    if (values := as_stackable(field, source, request)) is None:
        return source
    paths = [] if is_keyed else _as_paths(values)
    if paths and field != "caption" and (field != "label" or len(set(paths)) == len(paths)):
        return source
    if field == "caption" and any(isinstance(value, list | tuple) for value in values):
        return np.fromiter(values, object)  # a row may have several
    try:
        has_text = field == "caption" or any(isinstance(value, str) for value in values)
        return np.array(values, object if has_text else None)
    except ValueError as error:
        raise ValueError(
            f"The rows of {field!r} differ in shape. Give them all the same shape."
        ) from error


def _as_text(field: str, row: int, value: object) -> str:
    if field == "caption" and isinstance(value, list | tuple):
        return several(_as_text(field, row, each) for each in value)
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if isinstance(value, str) and (surrogate := UNSTORABLE.search(value)):
        raise DataError(
            f"Row {row} of {field!r} is not Unicode: it has {surrogate[0]!r}. Fix it, as with "
            'text.encode(errors="replace").decode().'
        )
    if isinstance(value, str) or (field == "label" and isinstance(value, int | np.integer)):
        return str(value)
    raise DataError(
        f"Row {row} of {field!r} is {value!r:.40}. Give text in every row, or numbers of one shape."
    )


def _finish(table: Table, request: Request, offset: int) -> Table:
    """Applies `fields` and `label_offset`."""
    source = table.origin.source
    columns = table.columns
    if request.fields is not None:
        if not columns.keys() >= set(request.fields):
            columns = table.metadata.columns | columns
        request.check_fields(columns, source)
        columns = {name: columns[name] for name in request.fields}
    labels, classes = checked_labels(columns.get("label"), table.classes, offset, source)
    if labels is None:
        return table.replace(columns=columns, classes=None)
    return table.replace(columns=columns | {"label": labels}, classes=classes)


def _as_paths(source: object) -> list[str]:
    items: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fsdecode(item) for item in items]
    return []


def _names(name: str, values: Sequence[str]) -> tuple[str, ...]:
    names = (values,) if isinstance(values, str) else values
    if not isinstance(names, list | tuple) or not all(isinstance(each, str) for each in names):
        raise TypeError(f'{name} must be a list of field names, such as ["image"], not {values!r}.')
    return tuple(names)


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f'encoding must be one that Python knows, such as "gbk", not {encoding!r}.'
        ) from error
    return encoding
