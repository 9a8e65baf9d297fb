"""`pf.load`."""

import os
from pathlib import Path
from typing import Any

from pixfeed._catalog import generated, known
from pixfeed._dataset.dataset import Dataset
from pixfeed._formats.splits import split_named, standard_split
from pixfeed._util.arguments import check_options, keyword_options, one_of
from pixfeed._util.errors import Message

# Each is called as (root, split, *, its own options).
DATASETS = known.DATASETS | generated.DATASETS


def load(
    name: str, root: str | os.PathLike[str] | None = None, split: str = "train", **options: Any
) -> Dataset:
    """A well-known dataset with its official splits, or a generated one.

    >>> pf.load("circle-gmm", rows=10**9, modes=8).fields["point"].shape
    (2,)

    Args:
        name: Such as "mnist", "cifar10", "celeba" or "flying-shapes". An unknown name gets the
            whole list.
        root: The folder of the files. Missing files are downloaded, where that is allowed.
        split: "train", "valid" or "test".
        **options: The dataset's own, such as `rows` and `seed` for a generated one.
    """
    if name in ("imagenet32", "imagenet64"):
        raise ValueError(
            f"{name} is two datasets, whose likelihoods cannot be compared. Load '{name}-oord' "
            f"(unlabelled PNGs, which VDVAE uses) or '{name}-chrabaszcz' (labelled batches)."
        )
    build = DATASETS[one_of("name", name, DATASETS)]
    check_options(name, options, keyword_options(build))
    return build(local_root(root), standard_split(split), **options)


def local_root(root: object) -> Path | None:
    if root is None:
        return None
    remedy = "For other sources, use pf.open."
    if not isinstance(root, str | os.PathLike):
        raise TypeError(f"root must be a path, not a {type(root).__name__}. {remedy}")
    if "://" in str(root):
        raise ValueError(f"root must be a local path, not a URL. {remedy}")
    if isinstance(root, str) and split_named(root):  # the training rows would pass for that split
        raise ValueError(
            Message(
                f"The second argument is the root, but {root!r} names a split.",
                'Write {split}, or "./{}" for a folder of that name.',
                root,
                split=root,
            )
        )
    return Path(os.path.expanduser(root))  # Path.expanduser raises on a name such as ~draft
