"""Notices partners that do not share their image's EXIF orientation."""

import contextlib
from collections.abc import Mapping

import numpy as np

from pixfeed._image import pillow
from pixfeed._image.decoding import DecodeError
from pixfeed._io.byte_rows import ByteRows
from pixfeed._util.digest import evenly_spaced
from pixfeed._util.errors import BadRowError, Message

_PROBED_ROWS = 64
_ORIENTATION, _UPRIGHT, _FIRST_SIDEWAYS = 0x112, 1, 5


def disagreeing_turn(fields: Mapping[str, ByteRows]) -> Message | None:
    """Looks at up to 64 rows. The first field is the main image."""
    main, *partners = fields.values()
    for row in evenly_spaced(len(main), _PROBED_ROWS).tolist() if partners else ():
        with contextlib.suppress(BadRowError, DecodeError):  # reported when the row is read
            turn, shape = _turn_and_shape(main, row)
            for partner in partners if turn != _UPRIGHT else ():
                own_turn, own_shape = _turn_and_shape(partner, row)
                was_drawn_upright = turn >= _FIRST_SIDEWAYS and own_shape == -shape != 0
                if own_turn != turn and not was_drawn_upright:
                    return Message(
                        f"{main.name(row)} is turned by its EXIF tag, but its partner "
                        f"{partner.name(row)} is not, so they may not line up.",
                        "If the partner fits the stored pixels, give {plain_convert}.",
                        plain_convert=True,
                    )
    return None


def _turn_and_shape(files: ByteRows, row: int) -> tuple[int, int]:
    """The orientation, and 1, 0 or -1 for stored pixels that are wide, square or tall."""
    with pillow.reporting_damage():
        image = pillow.open_image(files.read(np.array([row], np.int64))[0])
        has_exif = "exif" in image.info or image.format != "PNG"  # or else Pillow would decode it
        turn = image.getexif().get(_ORIENTATION) if has_exif else None
        return turn if turn in range(2, 9) else _UPRIGHT, int(np.sign(image.width - image.height))
