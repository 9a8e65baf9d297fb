"""Shows from the pixels alone that a contender does the whole of a workload."""

import math

import numpy as np
from PIL import Image

from .workloads import Workload

_BOXES = 1_000  # of each image, among which a random crop has a near match


class WrongWorkError(Exception):
    """The batches are not those that the workload asks for."""


def batches_to_check(workload: Workload) -> int:
    """Enough for 64 samples, or for 24 large ones."""
    return math.ceil((64 if math.prod(workload.shape) < 1 << 21 else 24) / workload.batch)


def marks(samples: np.ndarray) -> np.ndarray:
    """For each sample, the means of a 4x4 grid, which identify it, and last its sharpness."""
    count, (height, width, channels) = len(samples), samples.shape[-3:]
    bands = samples.reshape(count, -1, 4, height // 4, width * channels).mean(3)
    grid = bands.reshape(count, -1, 4, width // 4, channels).mean(3)
    sharpness = np.abs(np.diff(samples, axis=-2)).reshape(count, -1).mean(1)
    return np.c_[grid.reshape(count, -1), sharpness]


def box_marks(image: Image.Image) -> np.ndarray:
    """For random boxes of an image: the same grid, and last the box's share of the area."""
    rng, size = np.random.default_rng(0), np.array(image.size)
    areas, ratios = rng.uniform(0.08, 1, _BOXES) ** 2 + 0.07, (4 / 3) ** rng.uniform(-1, 1, _BOXES)
    extents = np.sqrt(size.prod() * np.c_[areas * ratios, areas / ratios]).clip(1, size)
    corners = rng.uniform(0, size - extents)
    edges = corners[..., None] + extents[..., None] * np.linspace(0, 1, 5)
    x, y = np.rint(edges).astype(int).swapaxes(0, 1)
    sums = np.pad(np.asarray(image).cumsum(0).cumsum(1), [(1, 0), (1, 0), (0, 0)]).astype(float)
    cells = np.diff(np.diff(sums[y[:, :, None], x[:, None]], axis=1), axis=2)
    grid = cells / (np.diff(y)[:, :, None] * np.diff(x)[:, None])[..., None] / 127.5 - 1
    return np.c_[grid.reshape(_BOXES, -1), extents.prod(1) / size.prod()].astype(np.float32)


def check(workload: Workload, batches: list[list[np.ndarray]], known: np.ndarray) -> None:
    """Each batch is a list of fields, channels first or last. `known` marks the input's rows."""
    for batch in batches:
        _require(len(batch) == workload.fields, f"a batch has {len(batch)} fields")
    images, *others = (
        np.concatenate([_channels_last(workload, array) for array in field])
        for field in zip(*batches, strict=True)
    )
    _require(np.abs(images).max() < 1.5, "values are not scaled")  # some filters overshoot

    found = marks(images)
    grids, clips = known[:, :-1].astype(np.float64), workload.name == "sequences"
    mirrored = grids.reshape(len(known), -1, 4, workload.shape[-1])[:, :, ::-1]
    choices = np.concatenate([grids, mirrored.reshape(grids.shape)])
    nearest = ((choices**2).sum(1) - 2 * found[:, :-1] @ choices.T).argmin(1)
    flipped, rows = np.divmod(nearest, len(known))

    error = np.quantile(np.abs(found[:, :-1] - choices[nearest]).mean(1), 0.9)
    is_near = error < (0.1 if workload.crop == "random" else 0.02)
    _require(is_near, f"the images are not the input's, or are cut otherwise ({error:.3f})")
    if workload.crop == "random":
        areas, rows, known = known[rows, -1], rows // _BOXES, known[::_BOXES]
        as_drawn = 0.3 < areas.mean() < 0.55 and areas.std() > 0.12  # torchvision's: 0.42 and 0.22
        _require(as_drawn, f"the boxes take {areas.mean():.0%} of the area, ±{areas.std():.0%}")
    else:
        sharpness = found[:, -1].sum() / known[rows, -1].sum()
        _require(
            0.85 < sharpness < 1.15, f"the images are {sharpness:.2f} times as sharp as is due"
        )
    share = flipped.mean()
    _require(share < 0.1 if clips else 0.2 < share < 0.8, f"{share:.0%} of the samples are flipped")
    steps = np.diff(rows)
    shuffled = np.median(np.abs(steps)) > 2 and 0.25 < (steps > 0).mean() < 0.75
    _require(shuffled, "the rows are not shuffled")
    _require(len(set(rows)) > min(len(rows), len(known)) / 3, "the same rows come again and again")

    if clips:
        _require(np.array_equal(others[0] > 0, images > 0), "the masks are of other clips")
    elif others:
        _check_noise(images, *others)


def _channels_last(workload: Workload, array: np.ndarray) -> np.ndarray:
    _require(array.dtype == np.float32, f"a batch is {array.dtype}, not float32")
    shape = (workload.batch, *workload.shape)
    moved = array if array.shape == shape or array.ndim < 3 else np.moveaxis(array, -3, -1)
    _require(moved.shape == shape, f"a batch has the shape {array.shape}, not {shape}")
    return moved


def _check_noise(images: np.ndarray, noise: np.ndarray, noisy: np.ndarray) -> None:
    normal = abs(noise.mean()) < 0.02 and abs(noise.std(0).mean() - 1) < 0.02
    _require(normal, "the noise is not standard normal, or not fresh for each sample")
    parts = np.stack([images, noise], -1).reshape(len(images), -1, 2)
    scales = np.linalg.pinv(parts) @ noisy.reshape(len(images), -1, 1)
    mixed = np.allclose((parts @ scales).reshape(noisy.shape), noisy, atol=1e-3)
    _require(mixed and np.allclose((scales**2).sum(1), 1, atol=1e-3), "`noisy` is wrongly mixed")
    _require(scales[:, 0].std() > 0.1, "all samples have the same timestep")


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise WrongWorkError(complaint)
