"""Runs a list of transforms, each with draws of its own."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.rng import Rng, derive_key
from pixfeed._transforms.base import Batch, BuiltIn, Transform
from pixfeed._transforms.bits import BitDepth
from pixfeed._transforms.captions import ChooseCaption, DropCaption, warn_of_separate_drops
from pixfeed._transforms.cast import Cast
from pixfeed._transforms.continuous import EDMNoise, FlowMatch
from pixfeed._transforms.diffuse import Diffuse
from pixfeed._transforms.labels import DropLabel, OneHot
from pixfeed._transforms.latents import SampleLatent
from pixfeed._transforms.lazy.deferred import with_inputs
from pixfeed._transforms.normalize import Normalize
from pixfeed._transforms.tags import ShuffleTags
from pixfeed._transforms.working_batch import WorkingBatch

# Those that can leave their arithmetic to the device, and those that touch no pixel.
_TRAILING = (
    *(Normalize, BitDepth, Cast, Diffuse, FlowMatch, EDMNoise),
    *(OneHot, DropLabel, ChooseCaption, DropCaption, ShuffleTags),
)


class Chain:
    """Built-ins in a row share one pass over the pixels; a user's transform gets plain arrays."""

    def __init__(
        self,
        transforms: Iterable[Transform],
        seed: int,
        channels_first: bool,
        latents: Iterable[str] = (),
        finishes_on_device: bool = False,
    ) -> None:
        self.channels_first = channels_first
        self._steps: list[tuple[Transform, int, BuiltIn | None]] = []
        for sample in map(SampleLatent, latents):
            self._steps.append((sample, derive_key(seed, f"latent {sample.field}"), sample))
        self._last_custom = -1
        seen: Counter[str] = Counter()
        for number, transform in enumerate(_checked(transforms), len(self._steps)):
            name, built_in = _name_of(transform), _as_built_in(transform)
            name += transform._variant if isinstance(transform, BuiltIn) else ""
            key = derive_key(seed, f"transform {name}", seen[name])
            self._steps.append((transform, key, built_in))
            seen[name] += 1
            if built_in is None:
                self._last_custom = number
        warn_of_separate_drops(own for _, _, own in self._steps)
        self.is_time_major = any(own and not own._keeps_batch_axis for _, _, own in self._steps)
        # Whether a slice of its result is the result for that slice.
        self.keeps_samples_apart = self._last_custom < 0 and not self.is_time_major
        # A user's transform needs stacked images, so only what comes before one counts.
        leading = itertools.takewhile(bool, (own for _, _, own in self._steps))
        self._first_crop = next((own for own in leading if own and own._takes_mixed_sizes), None)
        self.takes_mixed_sizes = self._first_crop is not None
        self.finishes_on_device = finishes_on_device
        on_host = (n for n, (_, _, own) in enumerate(self._steps) if not isinstance(own, _TRAILING))
        self._trailing = max(on_host, default=-1) + 1  # the number of the first of them

    def check_sizes(self, batch: WorkingBatch) -> None:
        """Finds rows that are too small for the crop early, while they can be substituted."""
        if self._first_crop and any(None in batch.fields[n].shape for n in batch.pixel_fields()):
            self._first_crop._check_sizes(batch)

    def __call__(self, batch: WorkingBatch, positions: NDArray[np.int64]) -> Batch:
        """If it `finishes_on_device`, the result is for a Handoff, and then for `finished`."""
        if not self.finishes_on_device:
            self._run(batch, positions, range(len(self._steps)))
            return batch.to_dict(planar=self.channels_first)
        self._run(batch, positions, range(self._trailing))
        batch.planar = self.channels_first
        batch.start_deferring()
        self._run(batch, positions, range(self._trailing, len(self._steps)))
        return with_inputs(batch.to_dict(planar=self.channels_first))

    def _run(self, batch: WorkingBatch, positions: NDArray[np.int64], numbers: range) -> None:
        for number in numbers:
            transform, key, built_in = self._steps[number]
            rng = Rng(key, positions, batch.specs)
            if built_in is not None:
                if number and self._steps[number - 1][2] is None:
                    batch.check_rows(_name_of(transform))
                batch.planar = self.channels_first and number > self._last_custom
                built_in._apply(batch, rng)
            else:
                result = transform(batch.to_user(), rng)
                if not isinstance(result, Mapping):
                    raise TypeError(
                        f"The transform {_name_of(transform)} returned {type(result).__name__}. "
                        "It must return the batch, a dict."
                    )
                batch.from_user(result)


def _as_built_in(transform: Transform) -> BuiltIn | None:
    """A subclass with a `__call__` of its own is a user's transform."""
    is_built_in = isinstance(transform, BuiltIn) and type(transform).__call__ is BuiltIn.__call__
    return cast("BuiltIn", transform) if is_built_in else None


def _checked(transforms: Iterable[Transform]) -> list[Transform]:
    if not isinstance(transforms, Iterable) or isinstance(transforms, str | set):
        raise TypeError(f"transforms must be a list, such as [pf.Flip()], not {transforms!r}.")
    transforms = list(transforms)
    for transform in transforms:
        if isinstance(transform, type):
            raise TypeError(f"transforms has the class {transform.__name__}. Add () after it.")
        if not callable(transform):
            raise TypeError(f"A transform must be a callable (batch, rng), not {transform!r}.")
    return transforms


def _name_of(transform: object) -> str:
    while isinstance(transform, functools.partial):
        transform = transform.func
    return getattr(transform, "__name__", type(transform).__name__)
