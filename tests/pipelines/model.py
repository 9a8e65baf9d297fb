"""What the manual promises, in plain NumPy and Pillow. Nothing here imports pixfeed.

A row is a dict of fields. Keys that start with "_" are the model's own notes:

    _path       the row's file, as a tuple that sorts in playing order
    _name       how `data.names` ends for it, unless it is a clip
    _times      its metadata, if its source has any
    _part       its part of the last concat
    _window     the size that `pf.RandomCrop()` has yet to cut
    _mirror     the latent of the mirrored image, or None; only latents have the key
    _encoded    the size of the image that a latent was made of
    _per_frame  the plain fields that have a value for each frame
    _blended    the images are between two levels, and not yet rounded to bytes
"""

import itertools
from fractions import Fraction

import numpy as np
from PIL import Image

IMAGES = ("image", "pair")
PIXELS = (*IMAGES, "mask")
NOISED = ("noise", "noisy", "target")
BOXES = {"celeba-close": (19, 39, 159, 179), "celeba-progan": (25, 57, 153, 185)}


class UnfitError(Exception):
    """pixfeed would rightly refuse this step here, so another is drawn."""


def require(condition):
    if not condition:
        raise UnfitError


def fields(row):
    return {name: value for name, value in row.items() if not name.startswith("_")}


def size_of(row):
    return row["image"].shape[-3:-1]


def changed(row, fn, names=PIXELS):
    return row | {name: fn(row[name]) for name in names if name in row}


# Resizing


def to_pillow(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def from_pillow(image):
    return np.atleast_3d(np.asarray(image))


def covering(size, target):
    (h, w), (height, width) = size, target
    return max(height, h * width // w), max(width, w * height // h)


def centre(size, inner):
    return (size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2


def _central(image, inner):
    top, left = centre(image.size[::-1], inner)
    return image.crop((left, top, left + inner[1], top + inner[0]))


def _resized(pixels, target, crop, filter, is_mask):
    if pixels.ndim == 4:
        return np.stack([_resized(frame, target, crop, filter, is_mask) for frame in pixels])
    image, (h, w), (height, width) = to_pillow(pixels), pixels.shape[:2], target

    def scaled(image, size, filter=filter):
        return image.resize(size[::-1], Image.Resampling["NEAREST" if is_mask else filter.upper()])

    match BOXES.get(crop, crop):
        case "stretch":
            image = scaled(image, target)
        case "center":
            box = min(h, round(w * height / width)), min(w, round(h * width / height))
            require(min(box) > 0)
            image = scaled(_central(image, box), target)
        case "cover" | "celeba-resize":
            image = _central(scaled(image, covering((h, w), target)), target)
        case "torchvision":
            image = scaled(image, whole := covering((h, w), target))
            top, left = (round((a - b) / 2) for a, b in zip(whole, target, strict=True))
            image = image.crop((left, top, left + width, top + height))
        case "random":
            image = scaled(image, covering((h, w), target))
        case "wide":
            rows = round(width * h / w)
            require(w >= width >= height and rows >= height)
            strip = scaled(_central(image, (rows, w)), target)
            image = Image.new(image.mode, (width, width))
            image.paste(strip, (0, (width - height) // 2))
        case "adm":
            while h >= 2 * height and w >= 2 * width:
                h, w = h // 2, w // 2
                image = image if is_mask else scaled(image, (h, w), "box")
            scale = max(height / h, width / w)
            image = _central(scaled(image, (round(h * scale), round(w * scale)), "bicubic"), target)
        case (_, _, right, bottom) as box:
            require(right <= w and bottom <= h)
            image = scaled(image.crop(box), target)
    return from_pillow(image)


def resize(row, target, crop, filter, conditioning):
    new = changed(row, lambda x: _resized(x, target, crop, filter, False), IMAGES)
    new = changed(new, lambda x: _resized(x, target, crop, filter, True), ["mask"])
    if crop == "random":
        new["_window"] = target
    if conditioning:
        whole = target if crop == "stretch" else covering(size_of(row), target)
        new["original_size"] = np.array(size_of(row))
        new["resized_size"] = np.array(whole)
        new["target_size"] = np.array(size_of(new))
        new["crop_top_left"] = np.array(centre(whole, size_of(new)))
        new["flipped"] = np.False_
    return new


def sizes_of_area(area, step, max_aspect):
    pairs = [(side, area // side // step * step) for side in range(step, area // step + 1, step)]
    pairs = [pair for pair in pairs if max(pair) <= max_aspect * min(pair)]
    return sorted({*pairs, *(pair[::-1] for pair in pairs)})


def bucket(size, sizes, upscale=True, step=None, max_aspect=None):
    """`step` and `max_aspect` are given for the buckets of an area."""

    def is_filled(each):
        return each[0] <= size[0] and each[1] <= size[1]

    def distance(each):
        ratio = Fraction(size[0] * each[1], size[1] * each[0])
        return max(ratio, 1 / ratio)

    sizes = [each for each in sizes if upscale or step or is_filled(each)]
    require(sizes)
    least = min(map(distance, sizes))
    nearest = [each for each in sizes if distance(each) == least]
    require(len({Fraction(*each) for each in nearest}) == 1)  # the manual leaves a tie open
    chosen = max(filter(is_filled, nearest), default=min(nearest))
    if step and not upscale:
        chosen = [min(a, b // step * step) for a, b in zip(chosen, size, strict=True)]
        chosen = tuple(min(side, min(chosen) * max_aspect // step * step) for side in chosen)
        require(min(chosen) > 0)
    return chosen


def as_indexed(row):
    """What `data[i]` shows."""
    if "_window" not in row:
        return row
    return crop(row, row["_window"], *centre(size_of(row), row["_window"]))


# Clips and latents


def clips(rows, length, step, by, drop_short):
    paths = [row["_path"] for row in rows if "_path" in row]
    if paths or by == "folder":
        require(len(set(paths)) == len(rows))
        rows = sorted(rows, key=lambda row: row["_path"])
    key = {"folder": lambda row: row["_path"][:-1], None: lambda row: 0}.get(by, lambda r: r[by])
    sequences = [list(run) for _, run in itertools.groupby(rows, key)]
    lengths = set(map(len, sequences))
    require(length or len(lengths) == 1)
    length = length or max(lengths)
    require(length <= (max(lengths) if drop_short else min(lengths)))
    steady = [
        name
        for name in ("label", "caption")
        if by and name in rows[0] and all(len({r[name] for r in run}) == 1 for run in sequences)
    ]
    moving = [name for name in fields(rows[0]) if name not in steady]

    def clip(frames):
        require(len({(size_of(frame), frame.get("_window")) for frame in frames}) == 1)
        row = frames[0] | {name: [frame[name] for frame in frames] for name in moving}
        row = changed(row, np.stack, set(moving) - {"label", "caption"})
        return row | {"_per_frame": [name for name in moving if name not in PIXELS]}

    return [
        clip(run[start : start + length])
        for run in sequences
        for start in range(0, len(run) - length + 1, step or length)
    ]


def encoder(pixels):
    """As with a real encoder, the latent of a mirror is not the mirrored latent."""
    small = pixels[..., ::2, ::2, :].astype(np.float32) / 64
    return small - np.arange(small.shape[-2], dtype=np.float32)[:, None] / 8


def sampling_encoder(pixels):
    """Its draws change the bytes, but are too small to hide a wrong mean."""
    mean = encoder(pixels)
    return mean, np.full_like(mean, 5e-6)


def encode(row, mirrors, normalized):
    pixels = (normalize(row, -1, 1) if normalized else row)["image"]
    mirror = encoder(pixels[..., ::-1, :]) if mirrors else None
    return row | {"image": encoder(pixels), "_mirror": mirror, "_encoded": size_of(row)}


# Levels of detail


def _block_means(pixels, side):
    *frames, h, w, channels = pixels.shape
    return pixels.reshape(*frames, h // side, side, w // side, side, channels).mean((-4, -2))


def _enlarged(pixels, side):
    return pixels.repeat(side, -3).repeat(side, -2)


def at_level(row, lod, full_size):
    side, fade = 2 ** int(lod), lod % 1

    def level(pixels):
        x = np.rint(_block_means(pixels, side))
        return x + fade * (_enlarged(_block_means(x, 2), 2) - x) if fade else x

    row = changed(row, level, IMAGES) | {"_blended": True}
    row = changed(row, lambda x: x[..., side // 2 :: side, side // 2 :: side, :], ["mask"])
    return changed(row, lambda x: _enlarged(x, side)) if full_size else row


def rounded(row):
    if not row.get("_blended"):
        return row
    return changed(row, lambda x: np.rint(x).astype(np.uint8), IMAGES) | {"_blended": False}


# Transforms


def upside_down(row):
    new = changed(row, lambda x: x[..., ::-1, :, :])
    if "flipped" in row:
        new["crop_top_left"] = corner = row["crop_top_left"].copy()
        corner[..., 0] = (row["resized_size"] - row["target_size"] - corner)[..., 0]
    return new


def turned(row, quarters):
    return changed(rounded(row), lambda x: np.rot90(x, quarters, (-3, -2)))


def resized_crop(row, box, size, filter):
    return resize(rounded(row), size, tuple(box), filter, False) | {"crop_box": np.array(box)}


def shuffled_tags(row, keep, got):
    """What was delivered, if that is the row's tags with the first `keep` in place."""
    tags, drawn = [tag.strip() for tag in row["caption"].split(",")], str(got).split(", ")
    fits = drawn[:keep] == tags[:keep] and sorted(drawn) == sorted(tags)
    return row | {"caption": got if fits else ", ".join(tags)}


def flip(row):
    new = changed(row, lambda x: x[..., ::-1, :])
    if "_mirror" in row:
        new["image"], new["_mirror"] = row["_mirror"], row["image"]
    if "flipped" in row:
        corner = row["crop_top_left"].copy()
        corner[..., 1] = (row["resized_size"] - row["target_size"] - corner)[..., 1]
        new |= {"flipped": ~row["flipped"], "crop_top_left": corner}
    return new


def crop(row, size, top, left):
    new = changed(rounded(row), lambda x: x[..., top : top + size[0], left : left + size[1], :])
    new.pop("_window", None)
    if "flipped" in row:
        new["crop_top_left"] = row["crop_top_left"] + (top, left)
        new["target_size"] = np.broadcast_to(size, row["target_size"].shape)
    return new


def length_of(row):
    return len(row["image"]) if row["image"].ndim == 4 else 1


def frames(row, count, stride, first):
    if row["image"].ndim == 3:
        return changed(row, lambda x: np.stack([x] * count))
    picks = [first + stride * i if length_of(row) > 1 else 0 for i in range(count)]

    def picked(values):
        return [values[t] for t in picks] if isinstance(values, list) else values[picks]

    return changed(row, picked, [*PIXELS, *row.get("_per_frame", ())])


def normalize(row, black, white):
    row = changed(row, lambda x: (black + x / 255 * (white - black)).astype(np.float32), IMAGES)
    return row | {"_blended": False}


def _alphas_cumprod(betas):
    return np.cumprod(1 - np.minimum(betas, 0.999))


_COSINE = np.cos((np.arange(1001) / 1000 + 0.008) / 1.008 * np.pi / 2) ** 2
SCHEDULES = {
    "cosine": _alphas_cumprod(1 - _COSINE[1:] / _COSINE[:-1]),
    "linear": _alphas_cumprod(np.linspace(0.0001, 0.02, 1000)),
}


def diffuse(row, schedule, target, t, noise):
    a, s = np.sqrt([SCHEDULES[schedule][t], 1 - SCHEDULES[schedule][t]]).astype(np.float32)
    image, noise = row["image"], np.asarray(noise, np.float32)
    if noise.shape != image.shape:  # the comparison will say so
        noise = np.zeros_like(image)
    targets = {"noise": noise, "image": image, "v": a * noise - s * image}
    return row | {"t": t, "noise": noise, "noisy": a * image + s * noise, "target": targets[target]}


def cast(row, dtype):
    return changed(row, lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, IMAGES + NOISED)


def stamp(row, value):
    row = changed(rounded(row), np.copy, ["image"])
    row["image"][..., 0, 0, :] = value
    return row | {"stamp": value}
