"""Whole batches cut from arrays in memory, on a pool of threads."""

from .common import flip_and_scale, in_memory, on_threads, shuffled


def batches(workload, root):
    fields = in_memory(workload, root)

    def cut(rows):
        taken = [field.take(rows, 0) for field in fields]
        if workload.name == "sequences":
            return taken
        if workload.name == "pyramid":
            return _fade(flip_and_scale(taken[0], width_axis=3))
        return flip_and_scale(taken[0])

    return on_threads(cut, shuffled(len(fields[0]), workload.batch))


def _fade(x):
    pairs = x[:, :, ::2] + x[:, :, 1::2]
    half_means = (pairs[..., ::2] + pairs[..., 1::2]) * 0.125
    x *= 0.5
    x.reshape(*pairs.shape[:3], 2, -1)[...] += half_means.repeat(2, 3)[:, :, :, None]
    return x
