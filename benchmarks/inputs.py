"""Writes each workload's input once, with the marks by which its rows are recognised."""

import functools
import io
import itertools
import struct
import tarfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from PIL import Image, ImageOps

from .checks import box_marks, marks
from .images import HEIGHT, WIDTH, encoded, photos
from .videos import window_marks, write_video
from .workloads import FACE_BOX, SHAPES, WORKLOADS, files_in

_SAME_ROWS = {"diffusion": "arrays", "cached": "faces", "camera-draft": "camera"}


class Inputs:
    """The folder `root`. With `rows`, no input has more than that many."""

    def __init__(self, root: Path, photo_folder: Path | None = None, rows: int | None = None):
        self.root, self._photo_folder, self._most = root, photo_folder, rows

    def provide(self, workload: str) -> np.ndarray:
        """Writes the workload's input unless it is there, and returns the marks of its rows."""
        name = _SAME_ROWS.get(workload, workload)
        path = self.root / f"{name}.marks.npy"
        if not path.exists():  # it is written last, so an interrupted build is repeated
            self.root.mkdir(parents=True, exist_ok=True)
            expected = getattr(self, f"_{name}")(
                self.root / WORKLOADS[name].input, self._rows(name)
            )
            if name == "video":
                np.save(path, np.concatenate(list(expected)))
            elif WORKLOADS[name].crop == "random":
                np.save(path, np.concatenate([box_marks(whole) for whole in expected]))
            else:
                np.save(path, np.concatenate([marks(rows) for rows in _blocks(expected)]))
        return np.load(path)

    def _rows(self, name: str) -> int:
        return min(WORKLOADS[name].rows, self._most or WORKLOADS[name].rows)

    @functools.cached_property
    def _originals(self) -> list[bytes]:
        return photos(self._photo_folder, self._rows("photos"))

    def _parts(self, count: int, width: int, height: int) -> Iterator[Image.Image]:
        rng = np.random.default_rng(width)
        shrunk = [_decoded(file) for file in self._originals]
        shrunk = [whole.reduce(max(min(whole.size) // (2 * height), 1)) for whole in shrunk]
        for whole in itertools.islice(itertools.cycle(shrunk), count):
            scale = min(whole.width / width, whole.height / height) * rng.uniform(0.5, 0.99)
            extent = np.array([width, height]) * scale
            corner = rng.uniform(0, whole.size - extent)
            yield whole.resize((width, height), Image.BICUBIC, (*corner, *(corner + extent)))

    def _mosaics(self, count: int, tiles: int) -> Iterator[Image.Image]:
        """Large images with detail in every pixel: so many photos down and across."""
        rng = np.random.default_rng(tiles)
        fitted = [np.asarray(ImageOps.fit(_decoded(f), (WIDTH, HEIGHT))) for f in self._originals]
        for chosen in rng.integers(len(fitted), size=(count, tiles, tiles)):
            yield Image.fromarray(
                np.vstack([np.hstack([fitted[i] for i in row]) for row in chosen])
            )

    def _files_of(self, workload: str) -> Iterator[Image.Image]:
        self.provide(workload)
        return (_decoded(f.read_bytes()) for f in files_in(self.root / WORKLOADS[workload].input))

    def _write_files(self, folder: Path, files: list[bytes], suffix: str) -> None:
        """As loose files, and as the tar shards that WebDataset needs."""
        (folder / "all").mkdir(parents=True, exist_ok=True)
        (shards := folder.with_suffix(".shards")).mkdir(exist_ok=True)
        for shard, rows in enumerate(np.array_split(np.arange(len(files)), 16)):
            with tarfile.open(shards / f"{shard:02}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
                for row in rows:
                    (path := folder / "all" / f"{row:06}.{suffix}").write_bytes(files[row])
                    tar.add(path, path.name)

    # Each of these writes one input, and returns its rows as they must arrive: before the flip,
    # and with images still from 0 to 255.

    def _arrays(self, path: Path, count: int) -> np.ndarray:
        np.save(path, pixels := np.stack(list(self._parts(count, 32, 32))))
        for name, shape in SHAPES.items():
            rows = max(pixels.size // np.prod(shape), 4)
            np.save(self.root / f"{name}.npy", np.resize(pixels, (rows, *shape)))
        return pixels

    def _png(self, path: Path, count: int) -> np.ndarray:
        crops = list(self._parts(count, 32, 32))
        self._write_files(path, [encoded(crop, "PNG") for crop in crops], "png")
        return np.stack(crops)

    def _tfrecord(self, path: Path, count: int) -> np.ndarray:
        files = [encoded(crop, quality=75) for crop in self._parts(count, 64, 64)]
        self._write_files(self.root / "tfrecord", files, "jpg")
        records = [_record(file) for file in files]
        path.write_bytes(b"".join(records))
        sizes = np.array([len(record) for record in records])
        np.savetxt(path.with_suffix(".idx"), np.c_[sizes.cumsum() - sizes, sizes], "%d")  # DALI's
        return np.stack([_decoded(file) for file in files])

    def _faces(self, path: Path, count: int) -> np.ndarray:
        files = [encoded(crop, quality=75) for crop in self._parts(count, 178, 218)]
        self._write_files(path, files, "jpg")
        faces = [_decoded(file).crop(FACE_BOX).resize((64, 64), Image.LANCZOS) for file in files]
        np.save(self.root / "cached.npy", pixels := np.stack(faces))  # what peers keep
        return pixels

    def _photos(self, path: Path, count: int) -> np.ndarray:
        self._write_files(path, self._originals[:count], "jpg")
        return np.stack([ImageOps.fit(_decoded(file), (256, 256)) for file in self._originals])

    def _stretched(self, _path: Path, _count: int) -> Iterator[Image.Image]:
        return (face.resize((64, 64), Image.BILINEAR) for face in self._files_of("faces"))

    def _crops(self, _path: Path, _count: int) -> Iterator[Image.Image]:
        """Whole, since the boxes are the contender's choice."""
        return self._files_of("photos")

    def _camera(self, path: Path, count: int) -> Iterator[Image.Image]:
        files = []
        for whole in self._mosaics(count, 8):
            files.append(encoded(whole, quality=90))
            yield ImageOps.fit(whole, (1024, 1024))
        self._write_files(path, files, "jpg")

    def _png1024(self, path: Path, count: int) -> list[Image.Image]:
        images = [whole.crop((0, 0, 1024, 1024)) for whole in self._mosaics(count, 3)]
        self._write_files(path, [encoded(image, "PNG") for image in images], "png")
        return images

    def _webp(self, path: Path, count: int) -> Iterator[Image.Image]:
        files = [encoded(_decoded(file), "WEBP", quality=80) for file in self._originals[:count]]
        self._write_files(path, files, "webp")
        return (ImageOps.fit(_decoded(file), (256, 256)) for file in files)

    def _video(self, path: Path, count: int) -> Iterator[np.ndarray]:
        """Returns the marks of each video's windows, whose pixels would be too many."""
        path.mkdir(exist_ok=True)
        for row, scene in enumerate(self._mosaics(count, 4)):
            write_video(file := path / f"{row}.mp4", scene, min(96, self._most or 96), row)
            yield window_marks(file, WORKLOADS["video"].shape)

    def _pyramid(self, path: Path, count: int) -> Iterator[np.ndarray]:
        level = crops = list(self._parts(count, 256, 256))
        with h5py.File(path, "w") as file:
            for side in 2 ** np.arange(8, -1, -1):
                planes = np.stack(level).transpose(0, 3, 1, 2)
                chunks = (1 if side >= 8 else min(count, 32), 3, side, side)
                file.create_dataset(f"data{side}x{side}", data=planes, chunks=chunks, compression=4)
                level = [image.reduce(2) for image in level]
        for crop in crops:
            yield np.asarray(
                Image.blend(crop, crop.reduce(2).resize(crop.size, Image.NEAREST), 0.5)
            )

    def _sequences(self, path: Path, count: int) -> np.ndarray:
        """Three discs circle in each clip; `groups` says which one covers a pixel."""
        rng = np.random.default_rng(0)
        frames, (y, x) = np.arange(21)[:, None, None], np.ogrid[:28, :28]
        groups = np.zeros((21, count, 28, 28), np.float32)
        for disc in (1, 2, 3):
            phase = rng.uniform(0, 7, (count, 2)) + frames * rng.uniform(-0.3, 0.3, (count, 2))
            centre = np.rint(14 + 10 * np.sin(phase)).astype(np.int16)[..., None, None]
            groups[(y - centre[:, :, 0]) ** 2 < 16 - (x - centre[:, :, 1]) ** 2] = disc
        features = (groups > 0).astype(np.float32)
        with h5py.File(path, "w") as file:
            for name, values in ("features", features), ("groups", groups):
                options = {"chunks": (1, min(count, 100), 28, 28, 1), "compression": 4}
                file.create_dataset(f"training/{name}", data=values[..., None], **options)
        return features.swapaxes(0, 1)[..., None]


def _blocks(rows) -> Iterator[np.ndarray]:
    rows = iter(rows)
    while block := list(itertools.islice(rows, 16)):
        block = np.stack(block)
        yield block / np.float32(127.5) - 1 if block.dtype == np.uint8 else block


def _decoded(file: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(file)).convert("RGB")
    image.info.clear()  # a colour profile can be larger than the crop that inherits it
    return image


def _record(image: bytes) -> bytes:
    """A framed tf.train.Example whose only feature is `image`."""
    feature = _message(1, _message(1, image))
    example = _message(1, _message(1, _message(1, b"image") + _message(2, feature)))
    return b"".join(part + _checksum(part) for part in (struct.pack("<Q", len(example)), example))


def _message(field: int, payload: bytes) -> bytes:
    head, size = [field << 3 | 2], len(payload)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + payload


@functools.cache
def _crc_step(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _crc_step(crc & 255 ^ byte) ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
