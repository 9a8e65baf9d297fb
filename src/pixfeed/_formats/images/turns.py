"""Notices partners that do not share their image's EXIF orientation."""

import contextlib
import re
from collections.abc import Callable, Sequence

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._image import pillow
from pixfeed._image.decoding import DecodeError
from pixfeed._io.byte_rows import ByteRows, FileRows
from pixfeed._transforms.spec import Rows
from pixfeed._util.digest import evenly_spaced
from pixfeed._util.errors import BadRowError, Message

_PROBED_ROWS, _HEAD = 512, 4096
_ORIENTATION, _UPRIGHT, _FIRST_SIDEWAYS = 0x112, 1, 5
# That tag with a value from 2 to 8, in either byte order; or a WebP, which keeps it at the end.
_MAY_BE_TURNED = re.compile(
    rb"(?s)\x01\x12\0\x03\0\0\0\x01\0[\2-\10]|\x12\x01\x03\0\x01\0\0\0[\2-\10]|^RIFF....WEBPVP8X"
)


def disagreeing_turn(
    columns: Sequence[tuple[Column, Callable[[Rows], Rows]]], length: int
) -> Message | None:
    """Each column comes with its own rows for those of the dataset. The first is the main image."""
    rows = evenly_spaced(length, _PROBED_ROWS)
    fields = [
        (column.files, own(rows))
        for column, own in columns
        if isinstance(column, ImageFileColumn)
        and isinstance(column.files, FileRows)
        and not column.decoding.plain_convert
    ]
    if len(fields) < 2:
        return None
    (main, main_rows), *partners = fields
    try:
        heads = main.heads(main_rows, _HEAD)
    except BadRowError:  # reported when the row is read
        return None
    for i in (i for i, head in enumerate(heads) if _MAY_BE_TURNED.search(head)):
        with contextlib.suppress(BadRowError, DecodeError):
            turn, shape = _turn_and_shape(main, main_rows[i])
            for partner, partner_rows in partners if turn != _UPRIGHT else ():
                own_turn, own_shape = _turn_and_shape(partner, partner_rows[i])
                was_drawn_upright = turn >= _FIRST_SIDEWAYS and own_shape == -shape != 0
                if own_turn != turn and not was_drawn_upright:
                    return Message(
                        f"{main.name(main_rows[i])} is turned by its EXIF tag, but its partner "
                        f"{partner.name(partner_rows[i])} is not, so they may not line up.",
                        "If the partner fits the stored pixels, give {plain_convert}.",
                        plain_convert=True,
                    )
    return None


def _turn_and_shape(files: ByteRows, row: int) -> tuple[int, int]:
    """The orientation, and 1, 0 or -1 for stored pixels that are wide, square or tall."""
    data = files.read(np.array([row], np.int64))[0]
    with pillow.reporting_damage():
        image = pillow.open_image(data)
        has_exif = "exif" in image.info or image.format != "PNG"  # or else Pillow would decode it
        turn = image.getexif().get(_ORIENTATION, _UPRIGHT) if has_exif else _UPRIGHT
        return turn if turn in range(2, 9) else _UPRIGHT, int(np.sign(image.width - image.height))
