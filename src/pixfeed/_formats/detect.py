"""Finds the format of files from their content."""

from pixfeed._dataset import Dataset
from pixfeed._errors import DataError
from pixfeed._formats import arrays, pictures, records
from pixfeed._formats.format import Format, Request
from pixfeed._formats.pictures import folder
from pixfeed._storage.compressed import head
from pixfeed._storage.files import File, FileSet

_FORMATS: tuple[Format, ...] = (*arrays.FORMATS, *records.FORMATS, *pictures.FORMATS)


def read_files(files: FileSet, request: Request) -> Dataset:
    """The dataset in these files. Those of no known format, such as a README, are left out."""
    if any(map(folder.has_picture_suffix, files.names)):
        return folder.read(files, request)
    found: dict[Format, list[int]] = {}
    for number, file in enumerate(files):
        if its_format := _format_of(file):
            found.setdefault(its_format, []).append(number)
    if not found:
        problem = "is empty" if not files.sizes.any() else "holds nothing that pixfeed can read"
        known = ", ".join(each.NAME for each in _FORMATS)
        raise DataError(f"{request.source} {problem}. Give one of these: {known}.")
    if len(found) > 1:
        examples = " and ".join(files.names[numbers[0]] for numbers in found.values())
        raise DataError(
            f"{request.source} mixes formats ({examples}). Give the file that you want."
        )
    [(its_format, numbers)] = found.items()
    return its_format.read(files.take(numbers), request)


def _format_of(file: File) -> Format | None:
    start = head(file)
    return next((each for each in _FORMATS if each.recognises(start, file)), None)
