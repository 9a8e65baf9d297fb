"""The edits of perturbed MNIST. Saved runs depend on every pixel."""

from typing import Any

import numpy as np

from pixfeed._kernels.jit import kernel, reads, writes

EDITS = NOISE, INVERT, LEFT, RIGHT, UP, DOWN = range(6)
_DEVIATION = np.float32(0.25 * 255)


@kernel(
    reads(np.uint8, 3), reads(np.int64), reads(np.int64), reads(np.float32, 3), writes(np.uint8, 3)
)
def apply_edits(images: Any, edits: Any, distances: Any, normals: Any, out: Any) -> None:
    """One edit for each image. `normals` has a row for each NOISE among them, in order."""
    count, height, width = out.shape
    used = 0
    for i in range(count):
        image, edit = images[i], edits[i]
        if edit == NOISE:
            for y in range(height):
                for x in range(width):
                    value = np.rint(np.float32(image[y, x]) + _DEVIATION * normals[used, y, x])
                    out[i, y, x] = min(max(np.int32(value), 0), 255)
            used += 1
        elif edit == INVERT:
            for y in range(height):
                for x in range(width):
                    out[i, y, x] = 255 - image[y, x]
        else:
            down = distances[i] * (int(edit == DOWN) - int(edit == UP))
            right = distances[i] * (int(edit == RIGHT) - int(edit == LEFT))
            out[i] = 0
            for y in range(max(down, 0), height + min(down, 0)):
                for x in range(max(right, 0), width + min(right, 0)):
                    out[i, y, x] = image[y - down, x - right]
