"""A noise schedule as an object of its own."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from pixfeed._transforms.backends import Backend, backend_of
from pixfeed._transforms.betas import Table, named_betas, own_betas, with_zero_terminal_snr
from pixfeed._util.arguments import flag, one_of, real_number

Array = TypeVar("Array")
Target = Literal["noise", "image", "v"]
TARGETS = ("noise", "image", "v")


class Schedule:
    """The tables of discrete-time diffusion, for Diffuse or for noising on the accelerator.

    The methods take NumPy, torch, JAX or TensorFlow arrays, also under `torch.compile`, `jax.jit`
    and `tf.function`, and answer in kind, on the same device. A `t` outside range(steps) raises
    ValueError. Where it is traced or on an accelerator, and so cannot be read without a stall, its
    sample becomes NaN.

    >>> schedule = pf.Schedule("scaled-linear", zero_terminal_snr=True)
    >>> diffuse = pf.Diffuse(schedule, target="v")
    >>> batch = pf.Loader(data, 8, transforms=[pf.Normalize(), diffuse]).at(0)
    >>> noisy = schedule.add_noise(batch["image"], batch["noise"], batch["t"])
    >>> np.array_equal(noisy, batch["noisy"])
    True

    Args:
        betas: "cosine", "linear", "scaled-linear", "sigmoid", or your own, one a step. diffusers'
            "squaredcos_cap_v2" and "scaled_linear" are understood too.
        steps: The number of timesteps: 1000 for a name, else as many as the betas.
        beta_range: The first and last beta, in place of (0.00085, 0.012) for "scaled-linear" and
            (0.0001, 0.02) for "linear" and "sigmoid".
        zero_terminal_snr: Rescales the schedule so that its last step is pure noise. The target
            "noise" teaches nothing at that step, so use "v".
    """

    def __init__(
        self,
        betas: str | Sequence[float] | NDArray[np.floating] = "cosine",
        steps: int | None = None,
        *,
        beta_range: tuple[float, float] | None = None,
        zero_terminal_snr: bool = False,
    ) -> None:
        if isinstance(betas, str):
            table = named_betas(betas, steps, beta_range)
        elif beta_range is None:
            table = own_betas(betas, steps)
        else:
            raise ValueError("Your own betas have their own ends. Leave out beta_range=.")
        if flag("zero_terminal_snr", zero_terminal_snr):
            table = with_zero_terminal_snr(table)
        self._betas = table
        self._signal: Table = np.cumprod(1 - table, dtype=np.float64)
        a, s = np.sqrt(self._signal), np.sqrt(1 - self._signal)
        # The shares of the image and of the noise, a row for each step.
        self._noisy, self._v = np.stack([a, s], axis=1), np.stack([-s, a], axis=1)

    @property
    def steps(self) -> int:
        """The number of timesteps. Step 0 already has some noise.

        >>> pf.Schedule("linear", 500).steps
        500
        """
        return len(self._betas)

    @property
    def betas(self) -> Table:
        """The variance that each step adds, as float64.

        >>> pf.Schedule("linear", 3, beta_range=(0.1, 0.3)).betas
        array([0.1, 0.2, 0.3])
        """
        return self._betas.copy()

    @property
    def alphas_cumprod(self) -> Table:
        """The running product of 1 - beta up to and including each step, as float64.

        >>> pf.Schedule([0.5, 0.5]).alphas_cumprod
        array([0.5 , 0.25])
        """
        return self._signal.copy()

    @property
    def snr(self) -> Table:
        """The signal-to-noise ratio at each step, as float64.

        >>> pf.Schedule([0.2, 0.375]).snr
        array([4., 1.])
        """
        with np.errstate(divide="ignore"):
            return self._signal / (1 - self._signal)

    def add_noise(self, image: Array, noise: Array, t: Any) -> Array:
        """`a * image + s * noise` in the image's dtype. Half precision is computed in float32.

        `t` is one step, or has the image's leading axes: a step for each sample, or each frame.

        >>> pf.Schedule("linear").add_noise(np.zeros(2), np.ones(2), [0, 999]).round(3)
        array([0.01, 1.  ])
        """
        return cast("Array", self._mix(self._noisy, image, noise, t))

    def target(self, image: Array, noise: Array, t: Any, target: Target = "noise") -> Array:
        """What the model is to predict: `noise`, `image`, or for "v" `a * noise - s * image`.

        >>> pf.Schedule("linear").target(np.ones(2), np.zeros(2), [0, 999], "v").round(3)
        array([-0.01, -1.  ])
        """
        if one_of("target", target, TARGETS) == "v":
            return cast("Array", self._mix(self._v, image, noise, t))
        self._checked(image, noise, t)
        return noise if target == "noise" else image

    def weight(self, t: Any, target: Target = "noise", min_snr: float = 5.0) -> Any:
        """The float32 min-SNR loss weights (Hang et al., 2023) at the steps `t`.

        They are `min(snr, min_snr)` for the target "image"; that over `snr` for "noise"; and that
        over `snr + 1` for "v".

        >>> pf.Schedule().weight([0, 999], "image").round(3)
        array([5., 0.], dtype=float32)
        """
        gamma = real_number("min_snr", min_snr, 1e-6)
        # Written so that an SNR of 0 or infinity needs no case of its own.
        signal, limit = self._signal, gamma * (1 - self._signal)
        if one_of("target", target, TARGETS) == "noise":
            table = limit / np.maximum(signal, limit)
        elif target == "image":
            table = gamma * signal / np.maximum(signal, limit)
        else:
            table = np.minimum(signal, limit)
        backend = backend_of(t)
        t = self._checked_steps(backend, t)
        return _rows(backend, table[:, None], "float32", t, t)[..., 0]

    def __repr__(self) -> str:
        first, last = self._betas[[0, -1]]
        return f"<Schedule of {self.steps} betas from {first:.3g} to {last:.3g}>"

    def _mix(self, shares: Table, image: Any, noise: Any, t: Any) -> Any:
        backend, image, noise, t = self._checked(image, noise, t)
        given = backend.dtype(image)
        working = "float64" if given == "float64" else "float32"
        rows = _rows(backend, shares, working, t, image)
        spread = (..., *[None] * (len(image.shape) - len(t.shape)))
        from_image = backend.cast(image, working) * rows[..., 0][spread]
        from_noise = backend.cast(noise, working) * rows[..., 1][spread]
        return backend.cast(from_image + from_noise, given)

    def _checked(self, image: Any, noise: Any, t: Any) -> tuple[Backend, Any, Any, Any]:
        backend = backend_of(image, noise, t)
        image = backend.array(image)
        noise, t = backend.array(noise, image), self._checked_steps(backend, t)
        for name, values in ("image", image), ("noise", noise):
            if not (dtype := backend.dtype(values)).startswith(("float", "bfloat")):
                raise TypeError(
                    f"{name} must be floats, not {dtype}. Scale bytes first: x / 127.5 - 1."
                )
        shape = tuple(image.shape)
        if not _agree(tuple(noise.shape), shape):
            raise ValueError(f"noise must have the shape {shape}, not {tuple(noise.shape)}.")
        if not _agree(tuple(t.shape), shape[: len(t.shape)]):
            raise ValueError(
                f"t must be one step, or one for each of the leading axes of {shape}, but its "
                f"shape is {tuple(t.shape)}."
            )
        return backend, image, noise, t

    def _checked_steps(self, backend: Backend, t: Any) -> Any:
        holder = backend_of(t)  # steps from NumPy can be read even while the image is traced
        t = holder.array(t)
        if not (dtype := holder.dtype(t)).startswith(("int", "uint")):
            raise TypeError(f"t must be whole numbers below {self.steps}, not {dtype}.")
        seen = holder.on_host(t)
        if seen is not None and seen.size and (seen.min() < 0 or seen.max() >= self.steps):
            raise ValueError(
                f"t must lie from 0 to {self.steps - 1}, but runs from {seen.min()} to "
                f"{seen.max()}."
            )
        return backend.array(t)


def _rows(backend: Backend, table: Table, dtype: str, t: Any, like: Any) -> Any:
    """`table[t]` on the device of `like`, and NaN where `t` is out of range."""
    padded = np.concatenate([table, np.full_like(table[:1], np.nan)]).astype(dtype)
    return backend.take(backend.array(padded, like), t, len(table))


def _agree(first: tuple[int | None, ...], second: tuple[int | None, ...]) -> bool:
    """Whether the shapes can be equal. In a TensorFlow graph, a side may be unknown."""
    if len(first) != len(second):
        return False
    return all(a is None or b is None or a == b for a, b in zip(first, second, strict=True))
