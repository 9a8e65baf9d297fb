"""Who runs what. Each module here has `batches(workload, root)`, an endless iterator.

A batch is an array or tensor, or a sequence of them: (image, noise, noisy) or (image, groups).
Files that a contender converts the input to go under `root / "converted"`, and are not timed.
Peers that flip by hand mirror the first half of a shuffled batch, which is far cheaper than to
toss a coin for each sample.
"""

from ..workloads import WORKLOADS

_FILES = ["png", "faces", "photos"]
_LARGE = ["camera", "png1024"]

# name: (module, workloads)
CONTENDERS = {
    "pixfeed": ("pixfeed", [*WORKLOADS]),
    "torch": ("torch_by_hand", ["arrays", "diffusion", "cached", "pyramid", "sequences"]),
    "numpy": ("numpy_by_hand", ["arrays", "cached", "pyramid", "sequences"]),
    "dataloader": ("dataloader", ["arrays", "diffusion", *_FILES, "crops", "cached"]),
    "torchvision": ("torchvision_threads", ["stretched", "crops", *_LARGE, "webp"]),
    "pillow": ("pillow", [*_LARGE, "camera-draft", "webp"]),
    "tf.data": ("tf_data", ["arrays", "diffusion", *_FILES, "tfrecord", "cached"]),
    "dali": ("dali", [*_FILES, "tfrecord", "stretched", "crops", *_LARGE, "webp"]),
    "ffcv": ("ffcv", ["arrays", "tfrecord", "faces", "photos", "crops", "cached"]),
    "turboloader": ("turboloader", ["tfrecord", "stretched", "crops"]),
    "grain": ("grain", ["arrays", *_FILES]),
    "spdl": ("spdl", ["arrays", *_FILES, "tfrecord"]),
    "webdataset": ("webdataset", [*_FILES, "tfrecord"]),
    "torchcodec": ("torchcodec", ["video"]),
    "decord": ("decord", ["video"]),
    "av": ("pyav", ["video"]),
    "limit": ("limit", [*WORKLOADS]),
}

# Where a peer's work is not quite the others'.
NOTES = {
    ("ffcv", "faces"): "area filter, its only one",
    ("ffcv", "photos"): "area filter, its only one",
    ("ffcv", "crops"): "area filter, its only one",
    ("ffcv", "tfrecord"): "from its own format",
    ("spdl", "tfrecord"): "from loose files",
    ("turboloader", "tfrecord"): "from a tar file; its pixels differ",
    ("turboloader", "stretched"): "its pixels differ",
    ("turboloader", "crops"): "its pixels differ",
    ("webdataset", "tfrecord"): "from tar shards",
}
