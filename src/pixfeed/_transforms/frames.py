"""Choosing the frames of clips, and laying out their axes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.conditioning import is_per_sample
from pixfeed._transforms.layout import channels_first
from pixfeed._transforms.lazy.latents import LazyLatent
from pixfeed._transforms.spec import Kind
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import flag, whole_number
from pixfeed._util.errors import Message

_MAX_FRAMES = 1 << 16


@dataclass(frozen=True)
class Frames(BuiltIn):
    """Makes each sample `count` frames long: the same frames of all its images and masks.

    A still, or a clip of one frame, is repeated. Put it before any noise.

    >>> clips = pf.open(np.zeros((100, 30, 16, 16, 3), np.uint8))
    >>> window = pf.Frames(8, stride=2, random=True)
    >>> pf.Loader(clips, 4, transforms=[window]).at(0)["image"].shape
    (4, 8, 16, 16, 3)
    >>> pf.Loader(data, 4, transforms=[pf.Frames(5)]).at(0)["image"].shape
    (4, 5, 32, 32, 3)

    Args:
        count: How many frames to take.
        stride: Take every `stride`-th frame.
        random: Start anywhere that leaves room, not at the first frame.
        per_frame: The plain fields that have a value for each frame, and are cut likewise. The
            default is those whose rows are as long as the clips, other than a label of floats.
    """

    count: int
    stride: int = 1
    _: KW_ONLY
    random: bool = False
    per_frame: Sequence[str] | None = None

    def __post_init__(self) -> None:
        whole_number("count", self.count, 1, _MAX_FRAMES)
        whole_number("stride", self.stride, 1, _MAX_FRAMES)
        flag("random", self.random)
        if not isinstance(self.per_frame, list | tuple | None):
            raise TypeError(f"per_frame must be a list of field names, not {self.per_frame!r}.")

    @property
    def _span(self) -> int:
        return (int(self.count) - 1) * int(self.stride) + 1

    def _check_fits(self, length: int, what: str, is_video: bool = False) -> None:
        if length != 1 and length < self._span:
            spread = f" at stride {self.stride} span {self._span}, and" * (self.stride > 1)
            select = f', or select the videos with data["frames"] >= {self._span}' * is_video
            problem = f"{self.count} frames{spread} are too many: {what} has {length}"
            problem += "." if is_video else " a clip."
            most = (length - 1) // self.stride + 1
            raise ValueError(Message(problem, "Ask for at most {}{}.", most, select))

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        own = self._stored_lengths(batch)
        lengths = np.max([np.ones(batch.count, np.int64), *own.values()], axis=0)
        frames = np.arange(0, self._span, self.stride) * (lengths > 1)[:, None]
        if self.random:
            frames += rng.integers(np.maximum(lengths - self._span + 1, 1))[:, None]
        length = int(lengths[0]) if own and (lengths == lengths[0]).all() else None
        for name in self._plain_fields(batch, length):
            batch.fields[name] = _picked(batch.fields[name], frames)
        for name in batch.pixel_fields():
            moves = own[name][:, None] > 1 if name in own else False
            batch.fields[name] = batch.fields[name].with_frames(frames * moves)

    def _stored_lengths(self, batch: WorkingBatch) -> dict[str, NDArray[np.int64]]:
        """How many frames each sample has, for the fields that are clips."""
        for name, value in batch.fields.items():
            if isinstance(value, LazyLatent) and value.is_clip:
                raise ValueError(
                    f"Frames cannot cut the latent {name!r}, which was made of a whole clip. Leave "
                    "it out, and choose the length with data.clips before data.encode."
                )
        shapes = {name: batch.fields[name].shape for name in batch.pixel_fields()}
        if not shapes:
            raise ValueError("Frames found no image or mask in the batch. Leave it out.")
        own = {n: batch.fields[n].lengths() for n, shape in shapes.items() if len(shape) == 5}
        by_sample = zip(*(lengths.tolist() for lengths in own.values()), strict=True)
        for lengths, sample in {each: i for i, each in enumerate(by_sample)}.items():
            clips = dict(zip(lengths, own, strict=True))
            if len(clips.keys() - {1}) > 1:
                found = ", ".join(f"{name!r} has {length}" for length, name in clips.items())
                raise ValueError(f"Frames needs clips of one length, but {found}. Leave one out.")
            for length, name in clips.items():
                lazy, what = batch.fields[name], repr(name)
                if is_video := lazy.source.is_video or lazy.shape[1] is None:
                    what = lazy.source.name(int(lazy.rows[sample].flat[0]))
                self._check_fits(length, what, is_video)
        return own

    def _plain_fields(self, batch: WorkingBatch, length: int | None) -> list[str]:
        fitting = [name for name, v in batch.fields.items() if _has_rows_of(v, batch.count, length)]
        maps = {name: batch.fields[name].ndim > 3 for name in batch.maps()}  # has it frames?
        fitting = [n for n in fitting if maps.get(n, True) and not is_per_sample(batch, n)]
        if self.per_frame is None:
            return [n for n in fitting if n != "label" or batch.array(n, "").dtype.kind != "f"]
        for name in set(self.per_frame) - {*fitting, *batch.pixel_fields()}:
            raise ValueError(
                f"per_frame names {name!r}, but the plain fields with a value for each frame are "
                f"{', '.join(fitting) or 'none'}. Choose among those."
            )
        return [name for name in fitting if name in self.per_frame or name in maps]


@dataclass(frozen=True)
class ChannelsBeforeTime(BuiltIn):
    """Lays clips out as (B, C, T, H, W), as video models take them: pixels, latents and noise.

    They are plain arrays from then on, so it belongs last. `data.encode` takes it too.

    >>> clips = pf.open(np.zeros((100, 17, 16, 16, 3), np.uint8))
    >>> pf.Loader(clips, 4, transforms=[pf.ChannelsBeforeTime()]).at(0)["image"].shape
    (4, 3, 17, 16, 16)
    """

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        batch.planar = True  # then whole planes are moved
        names = [*batch.pixel_fields(), *filter(batch.fields.__contains__, batch.latent_fields())]
        clips = 0
        for name in dict.fromkeys(names):
            if (values := batch.array(name, "ChannelsBeforeTime")).ndim == 5:
                moved = np.moveaxis(values, 4, 1)
                batch.fields[name] = batch.allocate(moved.shape, moved.dtype)
                batch.fields[name][...] = moved
                batch.mark(name, kind=Kind.PLAIN, noised=False)
                clips += 1
        if not clips:
            raise ValueError("ChannelsBeforeTime found no clip. Put pf.Frames(1) before it.")


@dataclass(frozen=True)
class TimeMajor(BuiltIn):
    """Lays clips out as Neural EM does: (B, T, ...) becomes (T, B, 1, ...). It belongs last.

    The axis of length 1 is for the model's components. Other fields stay as they are.

    >>> clips = pf.open(np.zeros((100, 30, 16, 16, 3), np.uint8))
    >>> pf.Loader(clips, 4, transforms=[pf.Frames(8), pf.TimeMajor()]).at(0)["image"].shape
    (8, 4, 1, 16, 16, 3)

    Args:
        per_frame: The plain fields that have a value for each frame, and are turned likewise.
    """

    per_frame: Sequence[str] = ()

    _keeps_batch_axis = False

    def __post_init__(self) -> None:
        if not isinstance(self.per_frame, list | tuple):
            raise TypeError(f"per_frame must be a list of field names, not {self.per_frame!r}.")

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        for name in batch.latent_fields():
            if name in batch.fields:
                batch.array(name, "TimeMajor")  # once it is drawn, it counts as pixels
        pixels = batch.pixel_fields()
        if not (names := dict.fromkeys([*pixels, *batch.maps(), *self.per_frame])):
            raise ValueError("TimeMajor found no clip in the batch. Give it once, and last.")
        for name in names:
            values = batch.array(name, "TimeMajor")
            if values.ndim < (5 if name in pixels else 4 if name in batch.maps() else 2):
                raise ValueError(
                    f"TimeMajor needs frames, but {name!r} is {values.shape}. Put pf.Frames before "
                    "it, and name in per_frame only the fields with a value for each frame."
                )
            values = channels_first(values) if batch.planar and name in pixels else values
            moved = values.swapaxes(0, 1)[:, :, np.newaxis]
            batch.fields[name] = batch.allocate(moved.shape, moved.dtype)
            batch.fields[name][...] = moved
            batch.mark(name, kind=Kind.PLAIN, noised=False)


def _has_rows_of(values: object, count: int, length: int | None) -> bool:
    if isinstance(values, list):  # text
        return len(values) == count and all(
            isinstance(v, list) and len(v) == length for v in values
        )
    return isinstance(values, np.ndarray) and values.shape[:2] == (count, length)


def _picked(values: Any, frames: NDArray[np.int64]) -> Any:
    if isinstance(values, list):
        return [[row[t] for t in ts] for row, ts in zip(values, frames.tolist(), strict=True)]
    return values[np.arange(len(values))[:, None], frames]
