"""The forward process of diffusion."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.noising import add_noise
from pixfeed._transforms.schedules import TARGETS, Schedule, Target
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, one_of


class Diffuse(BuiltIn):
    """Noises each sample to a timestep `t`, drawn uniformly from range(steps).

    Adds `t`, `noise`, `noisy = a * image + s * noise` and `target`, where a**2 is the running
    product of 1 - beta up to and including step t, and s**2 = 1 - a**2. `image` stays clean.

    >>> batch = pf.Loader(data, 8, transforms=[pf.Normalize(), pf.Diffuse("cosine")]).at(0)
    >>> batch["t"].shape, batch["noisy"].shape
    ((8,), (8, 32, 32, 3))

    Args:
        schedule: "cosine", "linear", "scaled-linear", "sigmoid", your own betas, or a Schedule.
            It is kept as a Schedule in the attribute `schedule`.
        steps: The number of timesteps: 1000 for a name, else as many as the betas.
        target: What the model is to predict: "noise" or "image", which share their memory with
            that field, or "v", which is `a * noise - s * image`.
        min_snr: Also adds the min-SNR loss `weight` for the target, with this gamma; 5 is usual.
        field: The field to noise.
    """

    def __init__(
        self,
        schedule: str | Sequence[float] | NDArray[np.floating] | Schedule = "cosine",
        steps: int | None = None,
        target: Target = "noise",
        *,
        min_snr: float | None = None,
        field: str = "image",
    ) -> None:
        check_names(field=field)
        if not isinstance(schedule, Schedule):
            schedule = Schedule(schedule, steps)
        elif steps is not None and steps != schedule.steps:
            raise ValueError(f"The schedule has {schedule.steps} steps. Leave out steps={steps!r}.")
        self.schedule = schedule
        self._target, self._min_snr = one_of("target", target, TARGETS), min_snr
        self._field = field

        mixes = [schedule._noisy, schedule._v] if target == "v" else [schedule._noisy]
        self._shares = np.stack(mixes, axis=1, dtype=np.float32)
        every_t = np.arange(schedule.steps)
        self._weights = None if min_snr is None else schedule.weight(every_t, target, min_snr)

    def __repr__(self) -> str:
        return (
            f"Diffuse({self.schedule!r}, target={self._target!r}, min_snr={self._min_snr!r}, "
            f"field={self._field!r})"
        )

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        t = rng.integers(self.schedule.steps)
        batch.add("t", t, "Diffuse")
        if self._weights is not None:
            batch.add("weight", self._weights[t], "Diffuse")
        add_noise(batch, rng, self._field, self._shares[t], self._target, "Diffuse")
