"""The originals' steps in plain Pillow and NumPy, and real photos to try them on."""

import shutil

import numpy as np
from PIL import Image, ImageOps

ODD = "pil_sample_cmyk.jpg", "hopper_gray.jpg", "transparent.webp", "hopper_orientation_6.webp"


def photos(real, count=8):
    """Some of ImageNet's, and files that are CMYK, grey, transparent and turned by EXIF."""
    odd = [real / "odd-images" / name for name in ODD]
    return [*sorted((real / "imagenet-photos").glob("*.JPEG"))[:count], *odd]


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, target)


def plain(path):
    with Image.open(path) as image:
        return image.convert("RGB")


def upright(path):
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def divided(pixels):
    """As ADM and EDM scale."""
    return np.asarray(pixels).astype(np.float32).transpose(2, 0, 1) / 127.5 - 1


def to_tensor(pixels):
    return np.asarray(pixels).astype(np.float32).transpose(2, 0, 1) / 255


def normalized(pixels):
    """As torchvision's ToTensor and Normalize(0.5, 0.5) scale."""
    return (to_tensor(pixels) - 0.5) / 0.5


def central_square(image, side):
    least = min(image.size)
    left, top = ((each - least) // 2 for each in image.size)
    return image.crop((left, top, left + least, top + least)).resize((side, side), Image.LANCZOS)


def adm_resize(image, side):
    while min(image.size) >= 2 * side:
        image = image.resize((image.width // 2, image.height // 2), Image.BOX)
    factor = side / min(image.size)
    return image.resize((round(image.width * factor), round(image.height * factor)), Image.BICUBIC)


def adm_crop(image, side):
    pixels = np.asarray(adm_resize(image, side))
    top, left = ((each - side) // 2 for each in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]


def shorter_side_to(image, side, filter):
    longer = int(side * max(image.size) / min(image.size))
    return image.resize((side, longer) if image.width <= image.height else (longer, side), filter)


def central_corner(floats, side):
    return tuple(round((each - side) / 2) for each in floats.shape[1:])


def window(floats, corner, side):
    return floats[:, corner[0] : corner[0] + side, corner[1] : corner[1] + side]


def draws(found, whole):
    """Each (top, left, mirrored) for which `found` is bit for bit a window of `whole`."""
    assert found.dtype == whole.dtype == np.float32
    windows = np.lib.stride_tricks.sliding_window_view(whole, found.shape)[0]
    matches = []
    for mirrored, wanted in (False, found), (True, found[:, :, ::-1]):
        middle = wanted.shape[1] // 2
        corners = np.argwhere((windows[:, :, :, middle] == wanted[:, middle]).all(axis=(2, 3)))
        matches += [(*at, mirrored) for at in corners.tolist() if (windows[*at] == wanted).all()]
    return matches


def samples(loader, batches):
    """Those of the first batches, each as a dict."""
    for _ in range(batches):
        batch = loader.next_batch()
        for place in range(len(batch["index"])):
            yield {name: values[place] for name, values in batch.items()}
