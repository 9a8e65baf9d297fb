"""ICC profiles for tests."""

import struct

from PIL import ImageCms

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def _with_primaries(*primaries):
    profile = bytearray(SRGB)
    for tag, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True):
        offset = int.from_bytes(SRGB[SRGB.index(tag) + 4 :][:4])
        profile[offset + 8 : offset + 20] = struct.pack(">3i", *(int(v * 2**16) for v in xyz))
    return bytes(profile)


DISPLAY_P3 = _with_primaries((0.515, 0.241, -0.001), (0.292, 0.692, 0.042), (0.157, 0.067, 0.784))
