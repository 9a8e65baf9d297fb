"""The user's function, and what it is given."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._transforms.bits import BitDepth
from pixfeed._transforms.cast import Cast
from pixfeed._transforms.chain import Chain
from pixfeed._transforms.frames import ChannelsBeforeTime
from pixfeed._transforms.frameworks.choice import FRAMEWORKS, handoff_to
from pixfeed._transforms.frameworks.handoff import Handoff
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.normalize import Normalize
from pixfeed._transforms.spec import FieldSpec, Kind
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import flag, one_of, whole_number
from pixfeed._util.lazy import lazy

# They draw nothing, and their arguments say all they do.
_FIXED = Normalize, Cast, BitDepth, ChannelsBeforeTime
_AXES = (sorted("NHWC"), sorted("NTHWC"))


@dataclasses.dataclass
class Encoder:
    """The arguments of `data.encode`, checked."""

    fn: Callable[[Any], Any] | None
    key: str
    field: str
    mirrors: bool
    transforms: Iterable[Any]
    to: str
    device: Any
    channels_first: bool | None
    axes: str | None
    batch_size: int

    def __post_init__(self) -> None:
        if self.fn is not None and not callable(self.fn):
            raise TypeError(f"fn must be a function of one batch, or None, not {self.fn!r:.60}.")
        if not isinstance(self.key, str) or not self.key:
            raise TypeError(f'key must name the encoder, as in "sdxl-vae", not {self.key!r}.')
        self.mirrors = flag("mirrors", self.mirrors)
        self.batch_size = whole_number("batch_size", self.batch_size, 1)
        one_of("to", self.to, FRAMEWORKS)
        planar = self.to == "torch" if self.channels_first is None else self.channels_first
        self.channels_first = flag("channels_first", planar)
        if self.axes is not None and not (
            isinstance(self.axes, str) and self.axes[:1] == "N" and sorted(self.axes) in _AXES
        ):
            raise ValueError(f'axes must be like "NCHW", "NHWC" or "NCTHW", not {self.axes!r}.')
        if not isinstance(self.transforms, list | tuple):
            raise TypeError(f"transforms must be a list, not {self.transforms!r}.")
        for odd in (each for each in self.transforms if type(each) not in _FIXED):
            raise ValueError(
                "encode takes only pf.Normalize(), pf.Cast(), pf.BitDepth() and "
                f"pf.ChannelsBeforeTime(), not {odd!r}. Give random transforms to the Loader, and "
                "do other work in fn."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_handoff"}

    @property
    def wants_gpu(self) -> bool:
        return any(word in str(self.device).lower() for word in ("cuda", "gpu"))

    def describe_transforms(self) -> list[str]:
        """Part of the latents' key, so it must not change when a transform gains an argument."""
        return [f"{type(each).__name__}({_chosen_arguments(each)})" for each in self.transforms]

    def inputs(self, values: NDArray[Any], kind: Kind) -> list[Any]:
        """These rows as `fn` is to get them, and their mirrors if those are stored."""
        steps = list(self.transforms)
        if values.ndim == 5 and _is_video_vae(self.fn) and ChannelsBeforeTime() not in steps:
            steps.append(ChannelsBeforeTime())
        chain, batches = Chain(steps, 0, bool(self.channels_first)), []
        for mirrored in (False, True)[: 1 + self.mirrors]:
            spec = FieldSpec(values.shape[1:], values.dtype, kind)
            batch = WorkingBatch(len(values), {self.field: spec}, np.empty)
            if spec.is_pixels:
                mirror = np.full(len(values), mirrored)
                batch.fields[self.field] = LazyBatch.of(values).mirrored(mirror)
            else:
                batch.fields[self.field] = values.tolist() if values.dtype.hasobject else values
            batches.append(chain(batch, np.zeros(len(values), np.int64))[self.field])
        return batches

    def __call__(self, values: Any) -> object:
        assert self.fn is not None
        handoff = self._handoff
        handoff.attach()
        batch = handoff({self.field: values})
        if handoff.receive:
            handoff.receive(batch)
        with self._without_gradients():
            return self.fn(batch[self.field])

    @lazy
    def _handoff(self) -> Handoff:
        return handoff_to(self.to, self.device)

    def _without_gradients(self) -> contextlib.AbstractContextManager[object]:
        torch = sys.modules.get("torch")  # a text encoder is given strings, whatever `to` is
        return torch.no_grad() if torch else contextlib.nullcontext()


def _is_video_vae(fn: object) -> bool:
    """Whether it is `encode` of one of diffusers' 3D autoencoders, which take (B, C, T, H, W)."""
    if not str(getattr(fn, "__module__", "")).startswith("diffusers."):
        return False
    encoder = getattr(getattr(fn, "__self__", None), "encoder", None)
    return encoder is not None and any(weight.ndim == 5 for weight in encoder.parameters())


def _chosen_arguments(transform: Any) -> str:
    chosen = []
    for field in sorted(dataclasses.fields(transform), key=lambda field: field.name):
        value = getattr(transform, field.name)
        if np.ndim(value) or value != field.default:
            plain = value if isinstance(value, str) else np.ravel(value).astype(float).tolist()
            chosen.append(f"{field.name}={json.dumps(plain)}")
    return ", ".join(chosen)
