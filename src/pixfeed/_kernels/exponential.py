"""An exponential with the same bits everywhere. NumPy's depends on the CPU's instructions.

Saved runs depend on every bit computed here.
"""

import math
from typing import Any

import numpy as np

from pixfeed._kernels.jit import kernel, writes

_LN2 = 0.6931471805599453


@kernel(writes(np.float64), hold_gil=True)
def exponentiate(values: Any) -> None:
    """Replaces each x, which must lie within 100 of 0, by e**x, to about 14 digits."""
    for i in range(len(values)):
        doublings = math.floor(values[i] / _LN2 + 0.5)
        rest, series = values[i] - doublings * _LN2, 1.0
        for term in range(12, 0, -1):
            series = 1.0 + series * (rest * (1.0 / term))
        values[i] = math.ldexp(series, doublings)
