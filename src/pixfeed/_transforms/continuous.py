"""Noising in continuous time: flow matching and EDM.

Each sample's noise level is computed in float64 by operations that round alike on any CPU, and
rounded to float32 once. All else derives from that rounded level, which the model is given.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.exponential import exponentiate
from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.noising import add_noise
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, flag, one_of, real_number


@dataclass(frozen=True)
class FlowMatch(BuiltIn):
    """Moves each sample along the straight line to noise, to a float32 time `t`; 1 is noise.

    Adds `t`, `noise`, `noisy = (1 - t) * image + t * noise` and `target = noise - image`.

    >>> flow = pf.FlowMatch("logit-normal", shift=3)
    >>> batch = pf.Loader(data, 8, transforms=[pf.Normalize(), flow]).at(0)
    >>> np.array_equal(batch["target"], batch["noise"] - batch["image"])
    True

    Args:
        time: How t is drawn: "uniform", or "logit-normal", the logistic of a normal draw.
        mean: Of that normal draw. Above 0 means more noise.
        std: Of that normal draw.
        shift: Then t becomes `shift * t / (1 + (shift - 1) * t)`. Above 1 means more noise.
        field: The field to noise.
    """

    time: Literal["uniform", "logit-normal"] = "uniform"
    _: KW_ONLY
    mean: float = 0.0
    std: float = 1.0
    shift: float = 1.0
    field: str = "image"

    def __post_init__(self) -> None:
        one_of("time", self.time, ("uniform", "logit-normal"))
        _check_normal(self.mean, self.std)
        real_number("shift", self.shift, 1e-6, 1e6)
        check_names(field=self.field)
        if self.time == "uniform" and (self.mean, self.std) != (0, 1):
            raise ValueError('Uniform time has no mean or std. Add time="logit-normal".')

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        # t = ahead / (ahead + behind), and a shift multiplies these odds.
        if self.time == "uniform":
            ahead = rng.uniform().astype(np.float64)
            behind: NDArray[np.float64] | float = 1 - ahead
        else:
            ahead, behind = _log_normal(rng, self.mean, self.std), 1.0
        ahead *= float(self.shift)
        t = (ahead / (ahead + behind)).astype(np.float32)

        weights = np.empty((batch.count, 2, 2), np.float32)
        weights[:, 0, 0], weights[:, 0, 1], weights[:, 1] = 1 - t, t, (-1, 1)
        batch.add("t", t, "FlowMatch")
        add_noise(batch, rng, self.field, weights, "velocity", "FlowMatch")


@dataclass(frozen=True)
class EDMNoise(BuiltIn):
    """Adds noise of a log-normal float32 deviation `sigma` to each sample (Karras et al., 2022).

    Adds `sigma`, `noise` (of deviation 1), `noisy = image + sigma * noise` and `target`, which
    shares its memory with `image`.

    >>> batch = pf.Loader(data, 8, transforms=[pf.Normalize(), pf.EDMNoise(weight=True)]).at(0)
    >>> batch["sigma"].shape, batch["weight"].shape
    ((8,), (8,))

    Args:
        mean: Of ln(sigma).
        std: Of ln(sigma).
        weight: Also adds the loss `weight`, `1 / sigma**2 + 1 / sigma_data**2`.
        sigma_data: The deviation of the data. Only `weight` depends on it.
        field: The field to noise.
    """

    mean: float = -1.2
    std: float = 1.2
    _: KW_ONLY
    weight: bool = False
    sigma_data: float = 0.5
    field: str = "image"

    def __post_init__(self) -> None:
        _check_normal(self.mean, self.std)
        flag("weight", self.weight)
        real_number("sigma_data", self.sigma_data, 1e-6)
        check_names(field=self.field)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        sigma = _log_normal(rng, self.mean, self.std).astype(np.float32)
        batch.add("sigma", sigma, "EDMNoise")
        if self.weight:
            data = float(self.sigma_data)
            weight = 1 / np.square(sigma, dtype=np.float64) + 1 / (data * data)
            batch.add("weight", weight.astype(np.float32), "EDMNoise")

        weights = np.ones((batch.count, 1, 2), np.float32)
        weights[:, 0, 1] = sigma
        add_noise(batch, rng, self.field, weights, "image", "EDMNoise")


def _check_normal(mean: float, std: float) -> None:
    # Normal draws end at 6.66, so within these bounds even 1 / sigma**2 fits float32.
    real_number("mean", mean, -10, 10)
    real_number("std", std, 0, 5)


def _log_normal(rng: Rng, mean: float, std: float) -> NDArray[np.float64]:
    values = rng.normal().astype(np.float64) * float(std) + float(mean)
    exponentiate(values)
    return values
