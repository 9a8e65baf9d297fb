"""FFCV on its own format, which holds the very same JPEG bytes, or raw pixels."""

import numpy as np
from ffcv.fields import RGBImageField
from ffcv.fields.decoders import (
    CenterCropRGBImageDecoder,
    RandomResizedCropRGBImageDecoder,
    SimpleRGBImageDecoder,
)
from ffcv.fields.rgb_image import IMAGE_MODES
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip, ToTensor
from ffcv.writer import DatasetWriter
from PIL import Image

from ..workloads import CORES, FACE_SIDE
from .common import in_memory, paths, repeated


def batches(workload, root):
    path = root / "converted" / f"{workload.folder if workload.decodes else workload.name}.beton"
    if not path.exists():
        _convert(workload, root, path)
    if ratio := {"faces": FACE_SIDE / 178, "photos": 1}.get(workload.name):
        decode = CenterCropRGBImageDecoder(workload.shape[:2], ratio)
    elif workload.crop == "random":
        decode = RandomResizedCropRGBImageDecoder(workload.shape[:2])
    else:
        decode = SimpleRGBImageDecoder()
    middle = np.full(3, 127.5)
    steps = [decode, RandomHorizontalFlip(), NormalizeImage(middle, middle, np.float32), ToTensor()]
    options = {"num_workers": CORES, "order": OrderOption.RANDOM, "pipelines": {"image": steps}}
    return repeated(Loader(str(path), workload.batch, **options))


def _convert(workload, root, path):
    field = RGBImageField("raw")
    if workload.decodes:
        field.encode = _store_unchanged
    rows = paths(workload, root) if workload.decodes else in_memory(workload, root)[0]
    # It stalls between epochs, and real ones are far longer than these.
    samples = [(row,) for row in rows] * max(64 * workload.batch // len(rows), 1)
    partial = path.with_suffix(".partial")
    DatasetWriter(str(partial), {"image": field}, num_workers=1).from_indexed_dataset(samples)
    partial.rename(path)


def _store_unchanged(entry, path, allocate):
    data = np.fromfile(path, np.uint8)
    entry["mode"] = IMAGE_MODES["jpg"]
    entry["width"], entry["height"] = Image.open(path).size
    entry["data_ptr"], room = allocate(len(data))
    room[:] = data
