"""Captions that are lists of tags."""

from dataclasses import KW_ONLY, dataclass

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.captions import Captions
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, real_number, whole_number


@dataclass(frozen=True)
class ShuffleTags(BuiltIn):
    """Shuffles the comma-separated tags of each caption, and drops some, as kohya's scripts do.

    The tags are stripped, and joined again with a comma and a space.

    >>> tagged = pf.open({"image": data[:1]["image"], "caption": ["ohwx, smile,hat"]})
    >>> loader = pf.Loader(tagged, 1, transforms=[pf.ShuffleTags(keep=1)])
    >>> sorted({batch["caption"][0] for _ in range(20) for batch in loader})
    ['ohwx, hat, smile', 'ohwx, smile, hat']

    Args:
        keep: How many of the first tags stay where they are, and are never dropped.
        drop: The probability with which each of the others is left out.
        field: The field of the captions.
    """

    keep: int = 0
    drop: float = 0.0
    _: KW_ONLY
    field: str = "caption"

    def __post_init__(self) -> None:
        whole_number("keep", self.keep)
        real_number("drop", self.drop, 0, 1)
        check_names(field=self.field)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        rows = [
            [tag.strip() for tag in text.split(",") if tag.strip()] for text in self._texts(batch)
        ]
        # A sample's first draws are the same however many the batch's longest caption needs.
        draws = rng.uniform((max(1, *map(len, rows)), 2)).tolist()
        captions = []
        for tags, own in zip(rows, draws, strict=True):
            shuffled = sorted(zip(own, tags[self.keep :], strict=False))
            kept = [tag for (_, draw), tag in shuffled if draw >= self.drop]
            captions.append(", ".join(tags[: self.keep] + kept))
        batch.fields[self.field] = captions

    def _texts(self, batch: WorkingBatch) -> list[str]:
        texts = batch.fields.get(self.field)
        if not isinstance(texts, list | tuple):
            texts = batch.rows(self.field, "ShuffleTags").tolist()
        if len(texts) != batch.count or not all(isinstance(text, str) for text in texts):
            raise ValueError(
                f"ShuffleTags needs text, one for each sample, but {self.field!r} is not. Choose "
                "another field=, or leave captions unencoded."
            )
        if any(isinstance(text, Captions) and len(text.choices) > 1 for text in texts):
            raise ValueError(
                f"A row has several captions in {self.field!r}, and ShuffleTags would mix them. "
                "Put pf.ChooseCaption() before it."
            )
        return list(texts)
