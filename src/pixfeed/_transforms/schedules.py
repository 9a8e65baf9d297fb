"""Noise schedules of discrete-time diffusion, in float64."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray


def _cosine(steps: int) -> NDArray[np.float64]:
    """Nichol and Dhariwal, 2021."""
    signal = np.cos((np.arange(steps + 1) / steps + 0.008) / 1.008 * np.pi / 2) ** 2
    betas: NDArray[np.float64] = 1 - signal[1:] / signal[:-1]
    return betas.clip(0, 0.999)


def _linear(steps: int) -> NDArray[np.float64]:
    """Ho et al., 2020. As in diffusers, the ends do not depend on the number of steps."""
    return np.linspace(1e-4, 0.02, steps)


BETAS: dict[str, Callable[[int], NDArray[np.float64]]] = {"cosine": _cosine, "linear": _linear}
