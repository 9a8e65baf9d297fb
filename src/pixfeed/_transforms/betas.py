"""The betas of discrete-time diffusion, in float64."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pixfeed._util.arguments import one_of, real_number, whole_number

Table = NDArray[np.float64]

_DIFFUSERS_NAMES = {"squaredcos_cap_v2": "cosine", "scaled_linear": "scaled-linear"}


def _cosine(steps: int) -> Table:
    """Nichol and Dhariwal, 2021."""
    signal = np.cos((np.arange(steps + 1) / steps + 0.008) / 1.008 * np.pi / 2) ** 2
    betas: Table = 1 - signal[1:] / signal[:-1]
    return betas.clip(0, 0.999)


def _linear(steps: int, first: float = 1e-4, last: float = 0.02) -> Table:
    """Ho et al., 2020. As in diffusers, the ends do not depend on the number of steps."""
    return np.linspace(first, last, steps)


def _scaled_linear(steps: int, first: float = 0.00085, last: float = 0.012) -> Table:
    """Stable Diffusion's."""
    return np.square(np.linspace(np.sqrt(first), np.sqrt(last), steps))


def _sigmoid(steps: int, first: float = 1e-4, last: float = 0.02) -> Table:
    """As in diffusers, it only approaches its ends."""
    logistic: Table = 1 / (1 + np.exp(-np.linspace(-6, 6, steps)))
    return first + (last - first) * logistic


_NAMED: dict[str, Callable[..., Table]] = {
    "cosine": _cosine,
    "linear": _linear,
    "scaled-linear": _scaled_linear,
    "sigmoid": _sigmoid,
}


def named_betas(name: str, steps: int | None, ends: tuple[float, float] | None) -> Table:
    name = one_of("schedule", _DIFFUSERS_NAMES.get(name, name), _NAMED)
    steps = 1000 if steps is None else whole_number("steps", steps, 1, 10_000_000)
    if ends is None:
        return _NAMED[name](steps)
    if name == "cosine":
        raise ValueError("The cosine schedule has no ends to set. Leave out beta_range=.")
    if np.shape(ends) != (2,):
        raise ValueError(f"beta_range must be (first, last), such as (1e-4, 0.02), not {ends!r}.")
    return _NAMED[name](steps, *(real_number("beta_range", end, 0, 1) for end in ends))


def own_betas(given: ArrayLike, steps: int | None) -> Table:
    values = np.asarray(given)
    if values.dtype.kind not in "fiu" or values.ndim != 1 or not values.size:
        raise TypeError(f"A schedule is a name or a vector of betas, not {given!r}.")
    if steps is not None and steps != len(values):
        raise ValueError(f"There are {len(values)} betas. Leave out steps={steps!r}.")
    if len(bad := np.flatnonzero(~((values >= 0) & (values <= 1)))):
        raise ValueError(f"Betas must lie from 0 to 1, but number {bad[0]} is {values[bad[0]]}.")
    return values.astype(np.float64)


def with_zero_terminal_snr(betas: Table) -> Table:
    """Lin et al., 2024: the signal's share is stretched to end at 0, from the same start."""
    a = np.sqrt(np.cumprod(1 - betas))
    if a[-1] == 0:
        return betas
    if a[0] == a[-1]:
        raise ValueError("zero_terminal_snr needs a signal that falls: two steps or more, above 0.")
    signal = np.square((a - a[-1]) * (a[0] / (a[0] - a[-1])))
    kept = np.divide(signal[1:], signal[:-1], out=np.zeros(len(a) - 1), where=signal[:-1] > 0)
    return np.concatenate([betas[:1], 1 - kept])
