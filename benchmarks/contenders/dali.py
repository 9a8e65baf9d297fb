"""DALI on the CPU, decoding only the region that it keeps."""

from nvidia.dali import fn, math, pipeline_def, tfrecord, types

from ..workloads import CORES, FACE_SIDE

_FILTERS = {
    "lanczos": types.INTERP_LANCZOS3,
    "bicubic": types.INTERP_CUBIC,
    "bilinear": types.INTERP_LINEAR,
}


def batches(workload, root):
    @pipeline_def(batch_size=workload.batch, num_threads=CORES, device_id=None)
    def define():
        pixels = _decoded(workload, _read(workload, root / workload.input))
        flips = fn.random.coin_flip()
        return fn.crop_mirror_normalize(pixels, mirror=flips, mean=127.5, std=127.5)

    pipeline = define()
    while True:
        yield pipeline.run()[0]


def _read(workload, path):
    if workload.name != "tfrecord":
        return fn.readers.file(file_root=str(path), shuffle_after_epoch=True)[0]
    return fn.readers.tfrecord(
        path=str(path),
        index_path=str(path.with_suffix(".idx")),
        features={"image": tfrecord.FixedLenFeature((), tfrecord.string, "")},
        random_shuffle=True,
    )["image"]


def _decoded(workload, data):
    if workload.crop == "face":
        pixels = fn.decoders.image_crop(data, crop=(FACE_SIDE, FACE_SIDE))
    elif workload.crop == "center":
        size = fn.peek_image_shape(data, dtype=types.FLOAT)
        side = math.min(size[0], size[1])
        pixels = fn.decoders.image_crop(data, crop_h=side, crop_w=side)
    elif workload.crop == "random":
        pixels = fn.decoders.image_random_crop(data)  # its defaults are torchvision's
    else:
        pixels = fn.decoders.image(data)
    if workload.filter is None:
        return pixels
    return fn.resize(pixels, size=workload.shape[:2], interp_type=_FILTERS[workload.filter])
