"""TurboLoader's fused C++ path, with antialiasing, on a tar file of the very same JPEGs.

It can stretch a whole image or take a random resized crop, but has no central crop. It decodes
and resizes by faster methods than Pillow's, so its pixels differ.
"""

import itertools
import tarfile

import turboloader

from ..workloads import CORES
from .common import paths


def batches(workload, root):
    path = root / "converted" / f"{workload.folder}.tar"
    if not path.exists():
        _convert(workload, root, path)
    is_random = workload.crop == "random"
    loader = turboloader.DataLoader(
        str(path),
        workload.batch,
        CORES,
        shuffle=True,
        drop_last=True,
        transform=turboloader.Normalize([0.5] * 3, [0.5] * 3),
        image_size=workload.shape[0],
        output_format="numpy_chw",
        antialias=True,
        train_aug=is_random,
    )
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        for images, _ in loader:
            if not is_random:  # it flips only together with the random crop
                half = images[: len(images) // 2]
                half[...] = half[..., ::-1]
            yield images


def _convert(workload, root, path):
    """Real epochs are far longer than these, so the files are repeated."""
    files = paths(workload, root)
    files *= max(32 * workload.batch // len(files), 1)
    partial = path.with_suffix(".partial")
    with tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
        for number, file in enumerate(files):
            tar.add(file, f"{number:06}.jpg")
    partial.rename(path)
