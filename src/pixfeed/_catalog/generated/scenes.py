"""Shapes or digits on a canvas, still or flying, in the style of Neural EM's datasets."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog.generated.base import Draws, GeneratedColumn, default_rows, draws_for
from pixfeed._catalog.generated.digits import derived_origin, digit_images, mnist_digits, read
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.dataset import Dataset
from pixfeed._dataset.table import Origin, Table
from pixfeed._kernels.sprites import ONE, OVERLAP, paint
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.arguments import whole_number

Size = int | tuple[int, int]

_MAX_SPEED = 3 * ONE // 2  # along each axis, per frame
_MAX_FRAMES, _MAX_SIDE = 10**5, 4096
_SQUARE_AND_TRIANGLE = """
    #######.....  .....##.....
    #######.....  ....####....
    ##...##.....  ...######...
    ##...##.....  ..###..###..
    ##...##.....  .###....###.
    #######.....  ############
    #######.....  ############
"""


def shapes(
    root: Path | None,
    split: str,
    *,
    rows: int | None = None,
    seed: int = 0,
    objects: int = 3,
    frames: int | None = None,
    size: Size = 28,
) -> Dataset:
    draws = draws_for("shapes", split, rows, seed, default_rows(split, 60_000))
    scene = _Scene.of(objects, frames, size, flying=False)
    return _dataset(Origin("shapes"), draws, scene, _shape_sprites())


def flying_shapes(
    root: Path | None,
    split: str,
    *,
    rows: int | None = None,
    seed: int = 0,
    objects: int = 3,
    frames: int = 21,
    size: Size = 28,
) -> Dataset:
    draws = draws_for("flying-shapes", split, rows, seed, default_rows(split, 50_000))
    scene = _Scene.of(objects, frames, size, flying=True)
    return _dataset(Origin("flying-shapes"), draws, scene, _shape_sprites())


def multi_mnist(
    root: Path | None,
    split: str,
    *,
    rows: int | None = None,
    seed: int = 0,
    objects: int = 3,
    frames: int | None = None,
    size: Size = 48,
    digits: int | None = None,
    download: bool = True,
) -> Dataset:
    draws = draws_for("multi-mnist", split, rows, seed, default_rows(split, 60_000))
    scene = _Scene.of(objects, frames, size, flying=False)
    source = mnist_digits(root, split, digits, download)
    return _dataset(
        derived_origin(source, "multi-mnist"), draws, scene, _digit_sprites(source, scene)
    )


def flying_mnist(
    root: Path | None,
    split: str,
    *,
    rows: int | None = None,
    seed: int = 0,
    objects: int = 2,
    frames: int = 21,
    size: Size = 24,
    digits: int | None = None,
    download: bool = True,
) -> Dataset:
    draws = draws_for("flying-mnist", split, rows, seed, default_rows(split, 50_000))
    scene = _Scene.of(objects, frames, size, flying=True)
    source = mnist_digits(root, split, digits, download)
    return _dataset(
        derived_origin(source, "flying-mnist"), draws, scene, _digit_sprites(source, scene)
    )


class _Scene(NamedTuple):
    objects: int
    frames: tuple[int, ...]  # empty for a still
    height: int
    width: int
    max_speed: int

    @classmethod
    def of(cls, objects: int, frames: int | None, size: Size, *, flying: bool) -> Self:
        sides = size if isinstance(size, tuple | list) else (size, size)
        if len(sides) != 2:
            raise ValueError(f"size must be a side or (height, width), not {size!r}.")
        height, width = (whole_number("size", side, 12, _MAX_SIDE) for side in sides)
        is_clip = flying or frames is not None
        time = (whole_number("frames", frames, 1, _MAX_FRAMES),) if is_clip else ()
        objects = whole_number("objects", objects, 1, OVERLAP - 1)
        return cls(objects, time, height, width, _MAX_SPEED if flying else 0)


def _shape_sprites() -> Column:
    filled = np.array([list(line) for line in _SQUARE_AND_TRIANGLE.split()]) == "#"
    square, triangle = filled[0::2], filled[1::2]
    sprites = np.stack([square, triangle, triangle[::-1]])[..., np.newaxis]
    return ArrayColumn(sprites * np.uint8(255), Kind.IMAGE)


def _digit_sprites(source: Dataset, scene: _Scene) -> Column:
    """The digits, shrunk to at most 7/12 of the canvas: 14 pixels on 24, or 28 on 48."""
    digits, side = digit_images(source), min(scene.height, scene.width) * 7 // 12
    if max(digits.spec.shape) <= side:
        return digits
    return digit_images(source.resize(side, "stretch", "box"))


def _dataset(origin: Origin, draws: Draws, scene: _Scene, sprites: Column) -> Dataset:
    columns = {
        "image": _SceneColumn(draws, scene, sprites, Kind.IMAGE),
        "groups": _SceneColumn(draws, scene, sprites, Kind.MASK),
    }
    return Dataset(Table(columns, origin))


class _SceneColumn(GeneratedColumn):
    def __init__(self, draws: Draws, scene: _Scene, sprites: Column, kind: Kind) -> None:
        height, width, _ = sprites.spec.shape
        assert height <= scene.height  # the kernel does not check
        assert width <= scene.width
        spec = FieldSpec((*scene.frames, scene.height, scene.width, 1), np.dtype(np.uint8), kind)
        super().__init__(spec, draws, (scene, kind), [sprites])
        self._scene = scene
        self._sprites = sprites

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        rng, (objects, _, height, width, max_speed) = self._draws.at(rows), self._scene
        sprites = read(self._sprites, rng.integers(len(self._sprites), shape=objects))
        starts = rng.integers(ONE, shape=(objects, 2))
        speeds = rng.integers(2 * max_speed + 1, shape=(objects, 2)) - max_speed
        frames = out.reshape(len(rows), -1, height, width)
        paint(sprites[..., 0], starts, speeds, self.spec.kind == Kind.MASK, frames)
