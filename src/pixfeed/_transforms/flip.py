"""Mirroring."""

from dataclasses import dataclass

from pixfeed._kernels.rng import Rng
from pixfeed._transforms import conditioning
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.latents import pick_mirrors
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import real_number


@dataclass(frozen=True)
class Flip(BuiltIn):
    """Mirrors a sample left to right with probability `p`: all its images, frames and masks.

    Of a latent, it picks the mirror that `data.encode(mirrors=True)` stored.

    >>> batch = pf.Loader(data, 8, transforms=[pf.Flip(p=1)]).at(0)
    >>> np.array_equal(batch["image"], data[batch["index"]]["image"][:, :, ::-1])
    True
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        real_number("p", self.p, 0, 1)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        names, maps = batch.pixel_fields(), batch.maps()
        if not (names or maps or batch.latent_fields()):
            raise ValueError("Flip found no image or mask in the batch. Leave it out.")
        batch.refuse_unclear_axes("Flip")
        chosen = rng.uniform() < float(self.p)
        pick_mirrors(batch, chosen)
        for name in maps:
            value = batch.fields[name]
            batch.fields[name] = flipped = value.copy()
            flipped[chosen] = value[chosen][..., ::-1]
        conditioning.mirror(batch, chosen)
        for name in names:
            batch.fields[name] = batch.fields[name].mirrored(chosen)
