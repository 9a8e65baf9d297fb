"""The latents of "Analyzing and Improving the Training Dynamics of Diffusion Models" (2024)."""

from pathlib import Path

import numpy as np

from pixfeed._catalog.recipes import originals
from pixfeed._catalog.recipes.edm import open_labelled
from pixfeed._dataset.dataset import table_of
from pixfeed._transforms.latents import ScaleLatent
from pixfeed._transforms.spec import Kind
from pixfeed._util.arguments import whole_number
from pixfeed._util.errors import DataError, Message

# Of each channel, as sd-vae-ft-mse encodes ImageNet from pixels in 0..1.
_MEANS = np.array([5.81, 3.25, 0.12, -2.15], np.float32)
_DEVIATIONS = np.array([4.17, 4.62, 3.71, 3.28], np.float32)
_SCALES = np.float32(0.5) / _DEVIATIONS
_PIXELS_A_LATENT = 8  # along each side


def _latents(
    root: Path | None, split: str, *, size: int | None = None, cond: bool | None = None
) -> originals.Built:
    root = originals.required_root(root, "the zip or folder that dataset_tool.py encode wrote")
    data = open_labelled(root, split, cond)
    shape = data.fields["image"].shape
    if table_of(data).columns["image"].spec.kind != Kind.LATENT or shape[2:] != _MEANS.shape:
        raise DataError(
            f"{root} does not hold EDM2's latents, which are img-mean-std-*.npy files of "
            '(8, height, width). For images, use "edm/custom".'
        )
    height, width = (side * _PIXELS_A_LATENT for side in shape[:2])
    if size is not None and not whole_number("size", size, 1) == height == width:
        problem = f"The latents of {root} were made of {width}x{height} images."
        remedy = "They cannot be resized, so encode the images again or leave out {size}."
        raise DataError(Message(problem, remedy, size=size))
    return data, {
        "batch_size": 64,
        "transforms": [ScaleLatent(_SCALES.tolist(), bias=(-_MEANS * _SCALES).tolist())],
        "endless": split == "train",
        "channels_first": True,
    }


RECIPES = {"latents": _latents}
