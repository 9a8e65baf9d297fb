"""`pf.Writer`: generated images, written as they come."""

import contextlib
import io
import json
import math
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, BinaryIO, Protocol, Self

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from pixfeed._image.axes import plausible_layouts, rearranged
from pixfeed._io.staging import staged
from pixfeed._tools.export.export import check_replaceable
from pixfeed._tools.export.pngs import LABELS, SIGNATURE, png_bytes, zip_member
from pixfeed._tools.preview.arrays import to_numpy
from pixfeed._util.arguments import flag, one_of, real_number
from pixfeed._util.errors import Message, warn
from pixfeed._util.ranks import cores_of_this_rank
from pixfeed._util.threads import ordered_map

Pixels = NDArray[np.uint8]  # (N, H, W, C)

_AXES = "NHWC", "NCHW", "NHW"
_PNG_LEVEL = 3


class Writer:
    """Writes generated batches to a folder of PNG files, a zip of them, or an .npz with `arr_0`.

    Only one batch is in memory. The destination appears when the `with` block ends without an
    error, so nothing can be scored on a part of a run.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with pf.Writer(f"{folder}/samples.npz") as writer:
    ...         writer.write(np.zeros((5, 3, 32, 32), np.float32), labels=np.arange(5))
    ...     pf.open(f"{folder}/samples.npz", image="arr_0")[0]["image"][0, 0]
    array([128, 128, 128], dtype=uint8)

    Args:
        dest: A name that ends in .npz or .zip, or else a folder.
        range: The values of black and white. Floats are scaled, rounded and clipped to bytes;
            uint8 is written as it is.
        axes: "NHWC", "NCHW" or "NHW", where the shape of a batch is ambiguous.
        overwrite: Replace a file of that name, or a folder that pixfeed wrote.
    """

    def __init__(
        self,
        dest: str | os.PathLike[str],
        range: tuple[float, float] = (-1, 1),
        *,
        axes: str | None = None,
        overwrite: bool = False,
    ) -> None:
        self._dest = Path(dest).expanduser().absolute()
        self._suffix = "" if os.fspath(dest).endswith(("/", os.sep)) else self._dest.suffix.lower()
        if self._suffix in (".npy", ".h5", ".hdf5", ".tar", ".png", ".jpg"):
            raise ValueError(f"Cannot write {self._suffix}. Give a folder, a .zip or an .npz.")
        if np.shape(range) != (2,) or range[0] == range[1]:
            raise ValueError(
                f"range must be two different numbers, such as (-1, 1), not {range!r}."
            )
        self._black, self._white = (real_number("range", end) for end in range)
        self._axes = None if axes is None else one_of("axes", axes, _AXES)
        self._overwrite = flag("overwrite", overwrite)
        self._sink: _Sink | None = None
        self._count = 0
        self._labels: list[NDArray[Any]] = []

    def __len__(self) -> int:
        """How many images have been written."""
        return self._count

    def __enter__(self) -> Self:
        if self._sink is not None:
            raise RuntimeError("This Writer is open already.")
        self._writing = self._opened()
        self._writing.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._writing.__exit__(kind, error, traceback)
        if error is None and (fault := self._usage.fault()):
            problem = (
                f"The images in {self._dest} were scaled from range=({self._black:g}, "
                f"{self._white:g}), but {fault}."
            )
            warn(Message(problem, "Give pf.Writer the range of your model's output."))

    def write(self, images: Any, labels: Any = None) -> None:
        """Adds a batch of any framework, on any device, with channels first or last.

        `labels` has a class number or a vector for each image. Give it for all batches or for none.
        """
        if self._sink is None:
            raise RuntimeError("Write inside a block: `with pf.Writer(dest) as writer:`.")
        pixels = self._as_bytes(self._channels_last(to_numpy(images)))
        values = self._checked_labels(labels, len(pixels))
        if len(pixels):
            self._sink.add(self._count, pixels)
            self._count += len(pixels)
            self._labels += [] if values is None else [values]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[None]:
        dest, is_folder = self._dest, self._suffix not in (".zip", ".npz")

        def check() -> None:
            if os.path.lexists(dest):
                check_replaceable(dest, is_folder, self._overwrite, "overwrite=True")

        dest.parent.mkdir(parents=True, exist_ok=True)
        self._count, self._labels, self._usage = 0, [], _RangeUsage()
        with staged(dest, [], check) as folder, contextlib.ExitStack() as stack:
            path = folder / dest.name
            archive = None if is_folder else stack.enter_context(zipfile.ZipFile(path, "x"))
            if archive is not None and self._suffix == ".npz":
                self._sink = _Npz(archive, stack.enter_context((folder / "pixels").open("x+b")))
            else:
                self._sink = _Pngs(path, archive)
            try:
                yield
                if not self._count:
                    raise ValueError(Message(f"No image was written, so {dest} is not made."))
                self._sink.finish(
                    self._count, np.concatenate(self._labels) if self._labels else None
                )
            finally:
                self._sink = None

    def _channels_last(self, values: NDArray[Any]) -> NDArray[Any]:
        shape, axes = values.shape, self._axes
        if axes is None and values.ndim == 4 and len(layouts := plausible_layouts(shape)) == 1:
            axes = "N" + layouts[0]
        elif axes is None and values.ndim == 3 and not plausible_layouts(shape):
            axes = "NHW"  # with a short first or last axis, it could be one image in colour
        if axes is None or len(axes) != values.ndim:
            raise ValueError(
                f"Cannot tell the axes of a batch of shape {shape}. Give several images in one "
                'array, and pf.Writer axes="NHWC", "NCHW" or "NHW".'
            )
        values = rearranged(values, axes, "NHWC")
        if values.shape[-1] not in (1, 3, 4):
            raise ValueError(f"An image has 1, 3 or 4 channels, not {values.shape[-1]}.")
        return values

    def _as_bytes(self, values: NDArray[Any]) -> Pixels:
        if values.dtype == np.uint8:
            return np.ascontiguousarray(values)
        if values.dtype.kind != "f":
            raise TypeError(f"Images must be floats or uint8, not {values.dtype}. Cast them.")
        if not (finite := np.isfinite(values).all(axis=(1, 2, 3))).all():
            raise ValueError(f"Image {self._count + finite.argmin()} has NaN or infinite values.")
        scaled = (values.astype(np.float64) - self._black) * (255 / (self._white - self._black))
        self._usage.add(scaled)
        return np.ascontiguousarray(np.rint(scaled).clip(0, 255), np.uint8)

    def _checked_labels(self, labels: Any, count: int) -> NDArray[Any] | None:
        if self._count and (labels is not None) != bool(self._labels):
            raise ValueError("Give labels with every batch, or with none.")
        if labels is None:
            return None
        values = np.array(to_numpy(labels))
        shape = count, *(self._labels[0] if self._labels else values).shape[1:2]
        if values.shape != shape or values.dtype.kind not in "biuf":
            raise ValueError(
                f"labels must be numbers of shape {shape}, not {values.dtype} {values.shape}."
            )
        return values


class _RangeUsage:
    """Notices floats that do not fit `range`: 0 to 1 taken for -1 to 1, the reverse, or bytes."""

    def __init__(self) -> None:
        self._count = self._far_outside = 0
        self._low, self._high = math.inf, -math.inf

    def add(self, scaled: NDArray[np.float64]) -> None:
        self._count += scaled.size
        self._far_outside += int(np.count_nonzero((scaled < -32) | (scaled > 255 + 32)))
        self._low, self._high = scaled.min(initial=self._low), scaled.max(initial=self._high)

    def fault(self) -> str:
        if self._far_outside > self._count / 5:
            share = self._far_outside / self._count
            return f"{share:.0%} of their values lay far outside it, and were clipped"
        if 127 <= self._low < self._high:
            return "none of their values lay in its darker half"
        return ""


class _Sink(Protocol):
    def add(self, start: int, pixels: Pixels) -> None: ...

    def finish(self, count: int, labels: NDArray[Any] | None) -> None: ...


class _Pngs:
    """Numbered files, with StyleGAN's table of their labels."""

    def __init__(self, path: Path, archive: zipfile.ZipFile | None) -> None:
        self._path, self._archive = path, archive
        if archive is None:
            path.mkdir()

    def add(self, start: int, pixels: Pixels) -> None:
        files = ordered_map(lambda one: png_bytes(one, _PNG_LEVEL), pixels, cores_of_this_rank())
        for row, content in enumerate(files, start):
            self._put(_file_name(row), content)

    def finish(self, count: int, labels: NDArray[Any] | None) -> None:
        names = map(_file_name, range(count))
        table = None if labels is None else list(zip(names, labels.tolist(), strict=True))
        self._put(LABELS, f'{SIGNATURE}"labels": {json.dumps(table)}}}\n'.encode())

    def _put(self, name: str, content: bytes) -> None:
        if self._archive is None:
            (self._path / name).write_bytes(content)
        else:
            self._archive.writestr(zip_member(name), content)


class _Npz:
    """`arr_0` and `arr_1`, as ADM's evaluator reads them.

    The header of an array states its length, so the pixels wait in the file `spool`.
    """

    def __init__(self, archive: zipfile.ZipFile, spool: BinaryIO) -> None:
        self._archive, self._spool = archive, spool
        self._shape: tuple[int, ...] = ()

    def add(self, start: int, pixels: Pixels) -> None:
        self._shape = self._shape or pixels.shape[1:]
        if pixels.shape[1:] != self._shape:
            raise ValueError(
                f"Image {start} is {pixels.shape[1:]}, but those before are {self._shape}. An .npz "
                "holds one shape; write a folder or a zip."
            )
        self._spool.write(pixels.data)

    def finish(self, count: int, labels: NDArray[Any] | None) -> None:
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, *self._shape)}
        self._spool.seek(0)
        with self._archive.open(zip_member("arr_0.npy"), "w", force_zip64=True) as stream:
            npy_format.write_array_header_1_0(stream, header)
            shutil.copyfileobj(self._spool, stream, 1 << 20)
        if labels is not None:
            np.save(content := io.BytesIO(), labels)
            self._archive.writestr(zip_member("arr_1.npy"), content.getvalue())


def _file_name(row: int) -> str:
    return f"{row:08}.png"
