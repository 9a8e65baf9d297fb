"""What is measured: each workload's input, and the batches that it must turn into."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
FACE_SIDE = 140
FACE_BOX = (19, 39, 159, 179)  # the middle of 178x218


@dataclass(frozen=True)
class Workload:
    name: str
    input: str  # a file or a folder among the inputs
    rows: int
    batch: int
    shape: tuple[int, ...]  # of one delivered sample, channels last
    fields: int = 1  # arrays of that shape that each sample needs
    decodes: bool = False  # every sample comes from an encoded image, every time
    keeps: bool = False  # a contender may keep prepared rows, so its first epoch does not count
    crop: str | None = None  # "face", "center", "stretch" or "random"; then it is resized
    filter: str | None = None
    draft: bool = False  # JPEGs may be decoded at a reduced scale

    @property
    def folder(self) -> str:
        """Where its encoded images lie as loose files."""
        return "tfrecord" if self.name == "tfrecord" else self.input


def _resized(name: str, input: str, rows: int, batch: int, side: int, *steps: object) -> Workload:
    return Workload(name, input, rows, batch, (side, side, 3), 1, True, False, *steps)


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("arrays", "arrays.npy", 50_000, 256, (32, 32, 3)),
        Workload("diffusion", "arrays.npy", 50_000, 256, (32, 32, 3), fields=3),
        Workload("png", "png", 5_000, 256, (32, 32, 3), decodes=True),
        Workload("tfrecord", "small.tfrecord", 3_000, 256, (64, 64, 3), decodes=True),
        _resized("faces", "faces", 2_048, 64, 64, "face", "lanczos"),
        _resized("stretched", "faces", 2_048, 64, 64, "stretch", "bilinear"),
        _resized("photos", "photos", 128, 32, 256, "center", "bicubic"),
        _resized("crops", "photos", 128, 32, 256, "random", "bilinear"),
        _resized("camera", "camera", 24, 2, 1024, "center", "bicubic"),
        _resized("camera-draft", "camera", 24, 2, 1024, "center", "bicubic", True),
        Workload("png1024", "png1024", 24, 4, (1024, 1024, 3), decodes=True),
        _resized("webp", "webp", 128, 32, 256, "center", "bicubic"),
        Workload("video", "videos", 8, 2, (17, 256, 256, 3), 1, True, False, "center", "bicubic"),
        Workload("cached", "faces", 2_048, 256, (64, 64, 3), keeps=True),
        Workload("pyramid", "pyramid.h5", 1_024, 16, (256, 256, 3), keeps=True),
        Workload("sequences", "sequences.h5", 4_096, 64, (21, 28, 28, 1), fields=2, keeps=True),
    ]
}

# Arrays as large as the one of `arrays`, with rows of other shapes.
SHAPES = {
    "grey": (32, 32, 1),
    "RGBA": (32, 32, 4),
    "odd size": (31, 33, 3),
    "1024x1024": (1024, 1024, 3),
}
BATCHES = {"batches of 4": 4, "batches of 4,096": 4_096}
OPTIONS = ["channels first", "to torch", "float16", "bfloat16", "views of views", "user transform"]

# These are timed over whole first epochs, and compared with the plain, uncached "first epoch".
FIRST_EPOCHS = {
    "first epoch": ["arrays", "png", "tfrecord", "faces", "photos", "pyramid"],
    "filling the cache": ["png", "faces", "photos", "pyramid"],
    "cold page cache": ["arrays", "png", "tfrecord", "photos"],
}


def varied(name: str, variant: str | None) -> Workload:
    plain = WORKLOADS[name]
    shape = SHAPES.get(variant, plain.shape)
    batch = BATCHES.get(variant, 8 if variant == "1024x1024" else plain.batch)
    return replace(plain, shape=shape, batch=batch)


def files_in(path: Path) -> list[Path]:
    """The files of an input, in the order of its rows."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
