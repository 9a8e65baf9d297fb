"""What is known of one video without decoding it again."""

import math
import zlib
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_NONE: Integers = np.zeros(0, np.int64)
_FINE_TICK = Fraction(1, 600)  # QuickTime's; coarser ticks count whole frames
_HEAD = 9  # numbers before the arrays of a packed timeline


class Turn(NamedTuple):
    """How a stored frame is made upright, in this order."""

    transposed: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        pixels = pixels.swapaxes(0, 1) if self.transposed else pixels
        return pixels[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]


class Timeline(NamedTuple):
    """Frames are numbered in the order in which they are shown, and packets in that of the file."""

    height: int  # when upright
    width: int
    is_grey: bool
    tick: Fraction  # in seconds
    times: Integers  # the tick at which each frame appears, from 0; and that at which the last ends
    packets: Integers = _NONE  # of each frame; none if Pillow reads the file
    keys: Integers = _NONE.reshape(0, 4)  # each key frame's number, packet, offset and timestamp
    turn: Turn = Turn()

    @property
    def length(self) -> int:
        return len(self.times) - 1

    @property
    def seconds(self) -> float:
        return float(int(self.times[-1]) * self.tick)

    def length_at(self, fps: Fraction) -> int:
        """How many of the moments k / fps come before the end. A still is one frame at any rate."""
        if self.length == 1:
            return 1
        return math.ceil((int(self.times[-1]) - self._rounding) * self.tick * fps)

    def frames_at(self, moments: Iterable[int], fps: Fraction) -> Integers:
        """For each k, the frame that is on screen k / fps seconds after the first appears."""
        period, rounding = 1 / (fps * self.tick), self._rounding
        ticks = [math.floor(k * period + rounding) for k in moments]
        return self.times[:-1].searchsorted(ticks, "right") - 1

    def packed(self) -> bytes:
        """About 100 bytes for a short video at a constant rate."""
        head = *self[:3], *self.tick.as_integer_ratio(), len(self.times), *self.turn
        numbers = np.concatenate([head, self.times, self.packets, self.keys.T.ravel()], dtype="<i8")
        return zlib.compress(np.diff(numbers, prepend=0).tobytes())

    @classmethod
    def unpacked(cls, data: bytes | memoryview) -> "Timeline":
        numbers = np.frombuffer(zlib.decompress(data), "<i8").cumsum()
        height, width, is_grey, *tick, count = numbers[: _HEAD - 3].tolist()
        turn = Turn(*map(bool, numbers[_HEAD - 3 : _HEAD]))
        times, packets, keys = np.split(numbers[_HEAD:], [count, 2 * count - 1])
        return cls(
            height, width, is_grey, Fraction(*tick), times, packets, keys.reshape(4, -1).T, turn
        )

    @property
    def _rounding(self) -> Fraction:
        """By how many ticks a frame's time may be late, because it was rounded.

        Matroska stores 2/30 s as 67 ms, so at 30 a second that frame would otherwise be missed.
        """
        if self.tick > _FINE_TICK:
            return Fraction(0)
        steps = np.diff(self.times[:-1])
        unit = int(np.gcd.reduce(steps))  # a copy in another container keeps the whole ms
        if not 0 < unit * self.tick <= _FINE_TICK:
            return Fraction(1, 2)
        # These are the steps of a constant rate, whose first time may be rounded the other way.
        return Fraction(unit) if np.ptp(steps) == unit else Fraction(unit, 2)
