"""What the crops and flips share: all of a sample's images, masks and maps move together."""

from collections.abc import Callable

from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import compute
from pixfeed._transforms.working_batch import WorkingBatch


def moving_fields(batch: WorkingBatch, asker: str) -> dict[str, LazyBatch]:
    """The fields that have a height and a width. A map is given as a clip of one channel."""
    batch.refuse_unclear_axes(asker)
    fields = {name: batch.fields[name] for name in batch.pixel_fields()}
    for name in batch.maps():
        values = batch.fields[name]
        clips = values.reshape(len(values), -1, *values.shape[-2:], 1)
        fields[name] = LazyBatch.of(clips)._replace(owned=False)
    if not (fields or batch.latent_fields()):
        raise ValueError(f"{asker} found no image or mask in the batch. Leave it out.")
    return fields


def move(
    batch: WorkingBatch, fields: dict[str, LazyBatch], edit: Callable[[str, LazyBatch], LazyBatch]
) -> None:
    """Replaces each of the `moving_fields` by `edit(name, field)`."""
    for name, lazy in fields.items():
        if isinstance(before := batch.fields[name], LazyBatch):
            batch.fields[name] = edit(name, lazy)
        else:
            clips = compute(edit(name, lazy), batch.allocate)
            batch.fields[name] = clips.reshape(*before.shape[:-2], *clips.shape[-3:-1])
