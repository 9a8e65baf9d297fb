"""Labels or captions that are a source of their own in a dict: a table, or a folder of texts."""

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import Request
from pixfeed._formats.images.annotations import FILE_COLUMNS, are_remarks
from pixfeed._formats.images.captions import merge_captions, read_lines, stored_caption
from pixfeed._formats.images.labels import Label, check_decimal_points, number_labels, parse_label
from pixfeed._formats.images.samples import TEXT_SUFFIXES
from pixfeed._formats.images.table import read_json_lines, read_table
from pixfeed._formats.images.text import decode_text, tidy
from pixfeed._formats.keys import METADATA_NAMES
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.files import File, FileSet
from pixfeed._io.packed import Strings
from pixfeed._util.errors import DataError, Message


def read_listed(files: FileSet, field: str, request: Request) -> Table | None:
    """The field, with the name of the image that each row is for. None for other files."""
    names = list(files.names)
    if len(files) == 1 and names[0].lower().endswith((".csv", ".tsv", ".jsonl")):
        names, cells = _from_table(files[0], field, request)
    elif len(files) > 1 and all(name.lower().endswith(TEXT_SUFFIXES) for name in names):
        contents = WholeFiles(files).each(range(len(files)))
        read = decode_text if field == "label" else read_lines
        cells = [read(data, name) for data, name in zip(contents, names, strict=True)]
    else:
        return None
    if field == "caption":
        names, cells = _by_image(names, cells)
    origin = Origin(request.source, names=Strings.of(names))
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


def _from_table(file: File, field: str, request: Request) -> tuple[list[str], list[object]]:
    data, name = file.read(0, file.size), request.source
    is_json = file.name.lower().endswith(".jsonl")
    table = read_json_lines(data, name) if is_json else read_table(data, name, FILE_COLUMNS)
    wanted = (request.label,) if request.label else METADATA_NAMES.get(field, (field,))
    images, cells = table.column(*FILE_COLUMNS), table.column(*wanted)
    if images is None or cells is None:
        raise DataError(
            Message(
                f"{name} needs the columns file_name and {wanted[0]}, but has "
                f"{', '.join(table.header)}.",
                "Rename them, or choose the label's with {label}.",
            )
        )
    names = [tidy("" if each is None else str(each)).replace("\\", "/") for each in images]
    remarks = are_remarks(names)
    few = 2 * sum(remarks) < len(names)  # or else the files have such names
    kept = [i for i, is_remark in enumerate(remarks) if not (few and is_remark)]
    return [names[i] for i in kept], [cells[i] for i in kept]
