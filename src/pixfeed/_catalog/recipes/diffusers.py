"""The data of the training scripts in diffusers' examples."""

import os
from pathlib import Path
from typing import Any

from pixfeed._catalog.load import local_root
from pixfeed._catalog.recipes import originals
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.concat import concat
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._io.packed import Strings
from pixfeed._loader.plans.weighted import Weighted
from pixfeed._transforms.base import Transform
from pixfeed._transforms.captions import ChooseCaption, DropCaption
from pixfeed._transforms.crop import CenterCrop, RandomCrop
from pixfeed._transforms.normalize import Normalize
from pixfeed._util.arguments import flag, one_of, real_number, whole_number
from pixfeed._util.errors import DataError, Message, NoFieldError


def _unconditional(
    root: Path | None,
    split: str,
    *,
    size: int = 64,
    center_crop: bool = False,
    random_flip: bool = False,
    image: str | None = None,
) -> originals.Built:
    data = _open(root, split, image=image, fields=["image"])
    data, crops = _resized(data, size, "bilinear", _is_centred(center_crop, split))
    return data, _options(16, *crops, *originals.flips(random_flip, split), originals.to_floats())


def _text_to_image(
    root: Path | None,
    split: str,
    *,
    size: int = 512,
    center_crop: bool = False,
    random_flip: bool = False,
    filter: str = "lanczos",
    image: str | None = None,
    caption: str | None = None,
    missing_caption: str | None = None,
) -> originals.Built:
    data = _captioned(root, split, image=image, caption=caption, missing_caption=missing_caption)
    data, crops = _resized(data, size, filter, _is_centred(center_crop, split))
    flips = originals.flips(random_flip, split)
    return data, _options(16, *crops, *flips, originals.to_floats(), ChooseCaption())


def _sdxl(
    root: Path | None,
    split: str,
    *,
    size: int = 1024,
    center_crop: bool = False,
    random_flip: bool = False,
    filter: str = "lanczos",
    proportion_empty_prompts: float = 0.0,
    image: str | None = None,
    caption: str | None = None,
    missing_caption: str | None = None,
) -> originals.Built:
    captions, flips = (
        _captions(proportion_empty_prompts, split),
        originals.flips(random_flip, split),
    )
    centred = _is_centred(center_crop, split)
    data = _captioned(root, split, image=image, caption=caption, missing_caption=missing_caption)
    # It mirrors before it crops, which moves the centre of an odd excess by a pixel.
    data, crops = _resized(data, size, filter, centred and not flips, conditioning=True)
    if centred and flips:
        crops = [CenterCrop()]
    return data, _options(16, *flips, *crops, originals.to_floats(), *captions)


def _controlnet(
    root: Path | None,
    split: str,
    *,
    size: int = 512,
    center_crop: bool = True,
    proportion_empty_prompts: float = 0.0,
    image: str | None = None,
    conditioning_image: str | None = None,
    caption: str | None = None,
    missing_caption: str | None = None,
) -> originals.Built:
    captions = _captions(proportion_empty_prompts, split)
    options = {"image": image, "caption": caption, "missing_caption": missing_caption}
    data = _with_condition(_open(root, split, masks=(), **options), conditioning_image)
    data, crops = _resized(data, size, "bilinear", _is_centred(center_crop, split))
    scales = originals.to_floats("image"), Normalize((0, 1), field="conditioning_image")
    return data, _options(4, *crops, *scales, *captions)


def _dreambooth(
    root: Path | None,
    split: str,
    *,
    size: int = 512,
    center_crop: bool = False,
    instance_prompt: str | None = None,
    class_data_dir: str | os.PathLike[str] | None = None,
    class_prompt: str | None = None,
    num_class_images: int = 100,
    # These two count the instance images, which are half of a batch with prior preservation.
    batch_size: int = 4,
    limit: int | None = None,
) -> originals.Built:
    one_of("split", split, ["train"])
    has_prior = class_data_dir is not None
    if (class_prompt is not None) != (has_prior and instance_prompt is not None):
        template = (
            "Prior preservation needs {instance_prompt}, {class_data_dir} and {class_prompt}."
        )
        raise ValueError(Message("", template))
    data = originals.first_rows(_prompted(root, "instance_prompt", instance_prompt), limit, split)
    prior: dict[str, Any] = {}
    if has_prior:
        others = _prompted(local_root(class_data_dir), "class_prompt", class_prompt)
        others = others.select(slice(whole_number("num_class_images", num_class_images, 1)))
        data = concat([data, others]).select(originals.in_pairs(len(data), len(others)))
        batch_size = 2 * whole_number("batch_size", batch_size, 1)
        prior = {"plan": Weighted([1, 1], per_batch=True)}
    data, crops = _resized(data, size, "bilinear", _is_centred(center_crop, split))
    return data, _options(batch_size, *crops, originals.to_floats()) | prior


def _open(root: Path | None, split: str, **options: Any) -> Dataset:
    """As `datasets` and `convert("RGB")` decode: upright, and with alpha dropped."""
    root = originals.required_root(root, "the images")
    return originals.open_split(root, split, plain_convert=False, alpha="drop", **options)


def _captioned(root: Path | None, split: str, **options: Any) -> Dataset:
    try:
        return _open(root, split, fields=["image", "caption"], **options)
    except NoFieldError as error:
        remedy = "Add a metadata.jsonl with file_name and text, or name their column in {caption}."
        raise DataError(Message(f"{root} has no captions.", remedy)) from error


def _prompted(folder: Path | None, option: str, prompt: str | None) -> Dataset:
    data = _open(folder, "train", layout="plain", fields=["image"])
    if prompt is None:
        return data
    if not isinstance(prompt, str):
        raise TypeError(f"{option} must be text, not {prompt!r}.")
    table, captions = table_of(data), TextColumn(Strings.of([prompt] * len(data)))
    return Dataset(table.replace(columns=table.columns | {"caption": captions}))


def _with_condition(data: Dataset, name: str | None) -> Dataset:
    """Just the image, its caption, and the other image of that name; by default the only one."""
    table = table_of(data)
    others = [n for n, column in table.columns.items() if column.spec.is_pixels and n != "image"]
    if not others or "caption" not in table.columns:
        raise DataError(
            f"ControlNet needs two images and a caption in each row, but {table.origin.source} has "
            f"the fields {', '.join(table.columns)}. Name them in a metadata.jsonl, as file_name, "
            "conditioning_image_file_name and text."
        )
    if name is None:
        name = others[0] if len(others) == 1 else "conditioning_image"
    kept = {
        "image": "image",
        "conditioning_image": one_of("conditioning_image", name, others),
        "caption": "caption",
    }
    columns = {field: table.columns[own] for field, own in kept.items()}
    return Dataset(table.replace(columns=columns, classes=None))


def _is_centred(center_crop: bool, split: str) -> bool:
    return flag("center_crop", center_crop) or split != "train"


def _resized(
    data: Dataset, size: int, filter: str, centred: bool, conditioning: bool = False
) -> tuple[Dataset, list[Transform]]:
    """torchvision's `Resize`, and the transform that is still needed to crop, if any."""
    crop = "torchvision" if centred else "random"
    data = data.resize(whole_number("size", size, 1), crop, filter, conditioning=conditioning)
    return data, [] if centred else [RandomCrop()]


def _captions(emptied: float, split: str) -> list[Transform]:
    drops = real_number("proportion_empty_prompts", emptied, 0, 1) > 0 and split == "train"
    return [ChooseCaption(), DropCaption(emptied)] if drops else [ChooseCaption()]


def _options(batch_size: int, *transforms: Transform) -> dict[str, Any]:
    return {"batch_size": batch_size, "transforms": transforms, "channels_first": True}


RECIPES = {
    "unconditional": _unconditional,
    "text-to-image": _text_to_image,
    "sdxl": _sdxl,
    "controlnet": _controlnet,
    "dreambooth": _dreambooth,
}
