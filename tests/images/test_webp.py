import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps
from support import random_pixels

from pixfeed._image import webp
from pixfeed._image.decoders import decode
from pixfeed._image.decoding import DecodeError, Decoding


def encoded(mode, **options):
    Image.fromarray(random_pixels(21, 34, len(mode))).save(file := io.BytesIO(), "WEBP", **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("kind", ["lossy", "lossless", "turned", "animated"])
def test_sound_and_damaged_files_have_pillows_outcome(mode, kind):
    exif, rng = Image.Exif(), np.random.default_rng(0)
    exif[0x0112] = 6
    options = {
        "lossless": {"lossless": True},
        "turned": {"exif": exif},
        "animated": {"save_all": True, "append_images": [Image.new(mode, (34, 21))]},
    }
    sound = encoded(mode, **options.get(kind, {}))
    if sys.platform == "linux":
        is_left = webp.decode(memoryview(sound), Image.open(io.BytesIO(sound))) is None
        assert is_left == (kind == "animated")
    files = [sound, sound[:-50]]
    for at in rng.integers(12, len(sound) - 40, 150):  # the EXIF at the end stays whole
        files.append(sound[:at] + rng.bytes(1) + sound[at + 1 :])
    for data in files:
        try:
            expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode)
        except (OSError, EOFError, Image.DecompressionBombError):
            with pytest.raises(DecodeError):
                decode(memoryview(data), Decoding(mode))
        else:
            assert_array_equal(decode(memoryview(data), Decoding(mode)), expected)
