"""`pixfeed export`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pixfeed._cli.flags import AsJson, Threads, thread_count
from pixfeed._cli.protection import check_apart, expanded_path
from pixfeed._cli.python_line import Call, python_line
from pixfeed._cli.source import Source, Unopened, open_splits, takes_source
from pixfeed._cli.terminal import complain, counted, say, say_json
from pixfeed._util.errors import SplitNeededError

if TYPE_CHECKING:
    from pixfeed._dataset.table import Table
    from pixfeed._tools.export.writer import Writer


@takes_source
def export(
    source: Source,
    dest: Annotated[
        str, typer.Argument(metavar="DEST", help="A folder, or a .zip, .h5 or .npy file.")
    ],
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="png, safetensors, stylegan, progan, nem or npy. By default by DEST.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file, or an exported folder.")
    ] = False,
    unit_range: Annotated[
        bool, typer.Option("--unit-range", help="For nem: store bytes as floats from 0 to 1.")
    ] = False,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Write a lossless copy that other tools read.

    A folder gets PNG files (for FID), .zip is StyleGAN's, and .npy is NumPy's. A .h5 file is Neural
    EM's if there are clips or masks, and otherwise ProGAN's pyramid. A folder of the format
    safetensors is what data.save writes: it holds buckets, latents and all fields. DEST appears
    whole or not at all.

    \b
    Examples:
      pixfeed export cifar10 fid-reference/ --split test
      pixfeed export photos/ photos-256.zip --resize 256
      pixfeed export photos/ prepared/ --buckets 1024 --format safetensors
      pixfeed export ffhq.zip ffhq.h5 --format progan
      pixfeed export flying-shapes flying_shapes.h5 --unit-range
    """
    from pixfeed._tools.export import export as exports

    destination = expanded_path(dest)
    if "://" in dest:
        raise ValueError("DEST must be on a disk. Export there, and upload the result.")
    if destination.name in ("", ".."):
        raise ValueError(f"DEST must name a new folder or a file, which {dest!r} does not.")
    is_folder = dest.endswith(("/", os.sep))
    format, splits = _open(source, exports.possible_formats(destination, format, is_folder))
    writer = exports.writer_for(format, splits, destination.name, unit_range)
    check_apart(source, exports.targets(writer, destination), replaces_within_root=False)
    exports.export(writer, destination, overwrite, thread_count(threads))

    rows = sum(map(len, splits.values()))
    files = [str(destination.with_name(name)) for name in (destination.name, *writer.beside)]
    notes = list(dict.fromkeys(writer.notes))
    if source.function == "recipe":
        notes.append("These are the recipe's rows, before its transforms.")
    python = _reading_line(writer, destination)
    if as_json:
        report = {"format": format, "rows": rows, "files": files, "left_out": writer.left_out}
        say_json(report | {"notes": notes, "python": python})
        return
    say(
        f"Wrote {counted(rows, 'row')} as {writer.title}: {', '.join(files)}",
        *(f"Left out {field}: {reason}." for field, reason in writer.left_out.items()),
        *notes,
        python,
    )


def _open(source: Source, formats: list[str]) -> tuple[str, dict[str, "Table"]]:
    """The format, and the rows by split. Only Neural EM's file holds several."""
    from pixfeed._formats.splits import standard_split
    from pixfeed._tools.export.export import format_for
    from pixfeed._tools.export.nem import GROUPS

    try:
        table, split = source.open().table, standard_split(source.split or "train")
        format = format_for(table, formats)
        if format != "nem" or source.split is not None or source.function != "load":
            return format, {split if split in GROUPS else "train": table}
    except SplitNeededError:
        if "nem" not in formats or not (splits := _usual_splits(source)):
            raise
        if format_for(next(iter(splits.values())), formats) != "nem":
            raise
        return "nem", splits
    return "nem", _usual_splits(source)


def _usual_splits(source: Source) -> dict[str, "Table"]:
    from pixfeed._tools.export.nem import GROUPS

    splits = {}
    for split, opened in open_splits(source).items():
        if split not in GROUPS:
            complain("Warning", f"The split {split} is left out. Export it with --split.")
        elif isinstance(opened, Unopened):
            raise opened.error
        else:
            splits[str(split)] = opened.table
    return splits


def _reading_line(writer: "Writer", destination: Path) -> str:
    """The Python that gives the exported rows back."""
    whole = Call("open", [str(destination)], writer.options)
    if not (files := writer.files_to_join()):
        return python_line("data", [whole])
    sources: dict[str, object] = {f: str(destination.with_name(name)) for f, name in files.items()}
    if "image" in files and files.get("label", "").endswith("-labels.npy"):
        sources["label"] = whole  # this also finds the names of the classes
    return python_line("data", [Call("open", [sources], writer.options)])
