"""Labels or captions that are a source of their own in a dict: a table, or a folder of texts."""

from functools import partial

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import Request
from pixfeed._formats.images.annotations import CAPTION_NAMES
from pixfeed._formats.images.captions import Lines, merge_captions, stored_caption
from pixfeed._formats.images.keyed import are_remarks
from pixfeed._formats.images.labels import Label, check_decimal_points, number_labels, parse_label
from pixfeed._formats.images.samples import TEXT_SUFFIXES, has_row_suffix
from pixfeed._formats.images.table import MetadataFile, fold_key, read_any
from pixfeed._formats.images.text import TextDecoder, tidy
from pixfeed._formats.keys import METADATA_NAMES
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.files import File, FileSet
from pixfeed._io.packed import Strings
from pixfeed._io.parquet import open_parquet
from pixfeed._util.errors import DataError, Message, Option


def read_listed(files: FileSet, field: str, request: Request) -> Table | None:
    """The field, with the name of the image that each row is for. None for other files."""
    names = list(files.names)
    contents = partial(WholeFiles(files).each, range(len(files)))
    text = TextDecoder(request.encoding, contents)
    if len(files) == 1 and _is_keyed_table(files[0]):
        table = read_any(next(contents()), names[0], request.source, text.decode)
        names, cells = _from_table(table, field, request)
    elif len(files) > 1 and all(name.lower().endswith(TEXT_SUFFIXES) for name in names):
        wrap = str if field == "label" else Lines
        cells = [wrap(each) for each in map(text.decode, contents(), names)]
    else:
        return None
    if field == "caption":
        names, cells = _by_image(names, cells)
    origin = Origin(request.source, names=Strings.of(names))
    origin = origin._replace(warnings=(text.warning,) if text.warning else ())
    if field != "label":
        return Table({field: TextColumn(Strings.of(map(stored_caption, cells)))}, origin)
    labels: list[Label] = []
    for name, cell in zip(names, cells, strict=True):
        if (label := parse_label(cell)) is None:
            raise DataError(f"{name} has no label in {request.source}. Give it a number or a name.")
        labels.append(label)
    check_decimal_points({cell for cell in cells if isinstance(cell, str)}, request.source)
    numbers, classes = number_labels(labels, lambda row: f"{names[row]} in {request.source}")
    return Table({field: ArrayColumn(numbers)}, origin, classes)


def _by_image(names: list[str], cells: list[object]) -> tuple[list[str], list[object]]:
    captions: dict[str, object] = {}
    for name, cell in zip(names, cells, strict=True):
        captions[name] = merge_captions(captions[name], cell, name) if name in captions else cell
    return list(captions), list(captions.values())


def _is_keyed_table(file: File) -> bool:
    """A Parquet file counts if it has a column of file names. Otherwise its rows are in order."""
    if not file.name.lower().endswith(".parquet"):
        return file.name.lower().endswith((".csv", ".tsv", ".jsonl", ".json"))
    with open_parquet(file) as parquet:
        column = MetadataFile("", parquet.schema_arrow.names, [], []).file_column()
        names = [
            name for name in parquet.schema_arrow.names if fold_key(name) == fold_key(column or "")
        ]
        if not names or not parquet.metadata.num_rows:
            return False
        first = next(parquet.iter_batches(1, columns=names[:1])).column(0)[0].as_py()
    return isinstance(first, str) and (column == "file_name" or has_row_suffix(first))


def _from_table(
    table: MetadataFile, field: str, request: Request
) -> tuple[list[str], list[object]]:
    usual = {"label": METADATA_NAMES["label"], "caption": CAPTION_NAMES}.get(field, (field,))
    wanted = (key,) if (key := request.label or request.caption) else usual
    images, cells = table.column(table.file_column() or "file_name"), table.column(*wanted)
    if images is None or cells is None:
        problem = (
            f"{table.name} needs the columns file_name and {wanted[0]}, but has "
            f"{', '.join(table.header)}."
        )
        if field not in ("label", "caption"):
            raise DataError(Message(problem, "Rename them, or call the field as its column is."))
        raise DataError(Message(problem, "Rename them, or choose one with {}.", Option(field)))
    names = [tidy("" if each is None else str(each)).replace("\\", "/") for each in images]
    remarks = are_remarks(names)
    few = 2 * sum(remarks) < len(names)  # or else the files have such names
    kept = [i for i, is_remark in enumerate(remarks) if not (few and is_remark)]
    return [names[i] for i in kept], [cells[i] for i in kept]
