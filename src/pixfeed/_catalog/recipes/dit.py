"""The data of "Scalable Diffusion Models with Transformers" (Peebles and Xie, 2023), and of SiT."""

from pathlib import Path

from pixfeed._catalog.recipes import originals
from pixfeed._formats.open import open as open_source
from pixfeed._util.arguments import whole_number


def _imagenet(
    root: Path | None, split: str, *, size: int = 256, random_flip: bool = True
) -> originals.Built:
    transforms = [*originals.flips(random_flip, split), originals.to_floats()]
    folder = originals.split_folder(originals.required_root(root, "the class folders"), split)
    data = open_source(folder, layout="torchvision", plain_convert=True)
    return data.resize(whole_number("size", size, 1), "adm"), {
        "batch_size": 32,
        "transforms": transforms,
        "last": "drop" if split == "train" else "keep",
        "channels_first": True,
    }


RECIPES = {"imagenet": _imagenet}
