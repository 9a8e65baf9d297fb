"""tf.data with autotuned parallel maps in any order, on whole batches wherever it can."""

import numpy as np
import tensorflow as tf

from ..workloads import FACE_BOX, FACE_SIDE
from .common import in_memory, paths

_PARALLEL = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}


def batches(workload, root):
    def batched(items, count):
        items = items.shuffle(count).repeat()
        if workload.decodes:
            items = items.map(_DECODERS[workload.name], **_PARALLEL)
        return items.batch(workload.batch, drop_remainder=True)

    if workload.name == "tfrecord":
        records = tf.data.TFRecordDataset(str(root / workload.input))
        data = batched(records, workload.rows).map(lambda x: _finish(workload, x), **_PARALLEL)
    elif workload.decodes:
        files = tf.data.Dataset.from_tensor_slices(paths(workload, root))
        data = batched(files, len(files)).map(lambda x: _finish(workload, x), **_PARALLEL)
    else:
        pixels = tf.constant(*in_memory(workload, root))
        # An epoch's order in one step: `shuffle` costs more for a row than its pixels do.
        whole = len(pixels) // workload.batch * workload.batch

        def epoch(_):
            order = tf.random.shuffle(tf.range(len(pixels)))[:whole]
            return tf.data.Dataset.from_tensor_slices(tf.reshape(order, [-1, workload.batch]))

        rows = tf.data.Dataset.counter().flat_map(epoch)
        data = rows.map(lambda some: _finish(workload, tf.gather(pixels, some)), **_PARALLEL)
    return iter(data.prefetch(tf.data.AUTOTUNE))


def _finish(workload, pixels):
    mirrored, plain = tf.split(pixels, 2)
    x = tf.cast(tf.concat([tf.reverse(mirrored, [2]), plain], 0), tf.float32) * (1 / 127.5) - 1
    if workload.name != "diffusion":
        return x
    angles = (np.linspace(0.001, 1, 1000, dtype=np.float32) + 0.008) / 1.008 * np.pi / 2
    angle = tf.gather(angles, tf.random.uniform([workload.batch, 1, 1, 1], 0, 1000, tf.int32))
    noise = tf.random.normal(tf.shape(x))
    return x, noise, tf.cos(angle) * x + tf.sin(angle) * noise


def _png(path):
    return tf.io.decode_png(tf.io.read_file(path), 3)


def _record(record):
    example = tf.io.parse_single_example(record, {"image": tf.io.FixedLenFeature([], tf.string)})
    return tf.io.decode_jpeg(example["image"], 3)


def _face(path):
    window = [FACE_BOX[1], FACE_BOX[0], FACE_SIDE, FACE_SIDE]
    crop = tf.io.decode_and_crop_jpeg(tf.io.read_file(path), window, 3)
    return tf.image.resize(crop, [64, 64], "lanczos3", antialias=True)


def _photo(path):
    data = tf.io.read_file(path)
    size = tf.io.extract_jpeg_shape(data)[:2]
    square = tf.fill([2], tf.reduce_min(size))
    crop = tf.io.decode_and_crop_jpeg(data, tf.concat([(size - square) // 2, square], 0), 3)
    return tf.image.resize(crop, [256, 256], "bicubic", antialias=True)


_DECODERS = {"png": _png, "tfrecord": _record, "faces": _face, "photos": _photo}
