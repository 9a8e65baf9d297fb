"""Pillow on threads that each make a whole batch."""

import numpy as np
from PIL import Image, ImageOps

from .common import on_threads, paths, shuffled


def batches(workload, root):
    files, size = paths(workload, root), workload.shape[:2]

    def load(rows):
        batch = np.empty((len(rows), *workload.shape), np.float32)
        for i, row in enumerate(rows):
            image = Image.open(files[row])
            if workload.draft:
                image.draft(None, size)
            if workload.crop:
                image = ImageOps.fit(image, size, Image.Resampling[workload.filter.upper()])
            if i < len(rows) // 2:
                image = ImageOps.mirror(image)
            np.multiply(np.asarray(image), np.float32(1 / 127.5), out=batch[i])
            batch[i] -= 1
        return batch

    return on_threads(load, shuffled(len(files), workload.batch))
