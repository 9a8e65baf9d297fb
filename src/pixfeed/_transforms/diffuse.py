"""The forward process of diffusion."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._arguments import one_of, whole_number
from pixfeed._random.draws import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.noising import add_noise
from pixfeed._transforms.schedules import BETAS


@dataclass(frozen=True)
class Diffuse(BuiltIn):
    """Noises each sample to a timestep `t`, drawn uniformly from range(steps).

    Adds `t`, `noise`, `noisy = a * image + s * noise` and `target`, where a**2 is the running
    product of 1 - beta up to and including step t, and s**2 = 1 - a**2. `image` stays clean.

    >>> batch = pf.Loader(data, 8, transforms=[pf.Normalize(), pf.Diffuse("cosine")]).at(0)
    >>> batch["t"].shape, batch["noisy"].shape
    ((8,), (8, 32, 32, 3))

    Args:
        schedule: "cosine" or "linear".
        steps: The number of timesteps.
        target: What the model is to predict: "noise" or "image", which share their memory with
            that field, or "v", which is `a * noise - s * image`.
        field: The field to noise.
    """

    schedule: str = "cosine"
    steps: int = 1000
    target: Literal["noise", "image", "v"] = "noise"
    _: KW_ONLY
    field: str = "image"

    def __post_init__(self) -> None:
        one_of("schedule", self.schedule, BETAS)
        whole_number("steps", self.steps, 1, 10_000_000)
        one_of("target", self.target, ("noise", "image", "v"))

    @functools.cached_property
    def _weights(self) -> NDArray[np.float32]:
        signal = np.cumprod(1 - BETAS[self.schedule](self.steps))
        a, s = np.sqrt(signal), np.sqrt(1 - signal)
        mixes = [(a, s), (-s, a)] if self.target == "v" else [(a, s)]
        return np.ascontiguousarray(np.transpose(mixes, (2, 0, 1)), np.float32)

    def _apply(self, draft: Draft, rng: Rng) -> None:
        t = rng.integers(self.steps)
        draft.add("t", t, "Diffuse")
        add_noise(draft, rng, self.field, self._weights[t], self.target, "Diffuse")
