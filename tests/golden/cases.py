"""The table of cases. Each is a dataset, and the Loader's arguments. Only public names are used."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from golden.inputs import floats, pixels

import pixfeed as pf

# The key of latents covers the absolute paths of their files. This one is the same wherever the
# inputs lie, and for any number of runs at once. Only Linux has it.
FIXED_PATH = "/proc/self/cwd"
HAS_FIXED_PATH = os.path.isdir(FIXED_PATH)


def path(name):
    return f"{FIXED_PATH}/{name}" if HAS_FIXED_PATH else name


def files(name, split=None, **options):
    return pf.open(path(name), split, **options)


def moments(images):
    mean = images[..., ::4, ::4, :].astype(np.float32)
    return mean, np.abs(images[..., 1::4, 1::4, :].astype(np.float32)) / 4


def half_means(images):
    return images[:, ::4, ::4].astype(np.float16)


def planar_tokens(images):
    return {"image": images[:, :, ::4, ::4].astype(np.int16), "corner": images[:, :, 0, 0]}


def embeddings(texts):
    tokens = np.array([list(text.encode().ljust(6, b"\0")[:6]) for text in texts], np.float32)
    return {"caption": tokens / 256, "caption_mask": tokens > 0}


class Encode(NamedTuple):
    """Calls `data.encode`, with the encoder or with None in its place."""

    has_encoder: bool

    def __call__(self, data, fn=moments, **options):
        if data.fields[options.get("field", "image")].dtype != object:
            options.setdefault("axes", "NTHWC" if len(data.fields["image"].shape) == 4 else "NHWC")
        return data.encode(fn if self.has_encoder else None, key=fn.__name__, **options)

    def vae(self, data):
        return self(data, transforms=[pf.Normalize()], mirrors=True)

    def text(self, data):
        return self(data, embeddings, field="caption")


class Case(NamedTuple):
    make: Callable  # of an Encode
    options: dict
    needs: str | None


def encoding(make, *transforms, needs=None, **options):
    return Case(make, {"transforms": transforms, **options}, needs)


def case(make, *transforms, **options):
    return encoding(lambda encode: make(), *transforms, **options)


def brighten(batch, rng):
    batch["image"] *= 1 + rng.uniform()[:, None, None, None]
    return batch | {"normal": rng.normal((2,)), "integers": rng.integers(9), "at": rng.position}


def memory():
    return pf.open({"image": pixels(1, 14, 16, 16, 3), "label": np.arange(14) % 4})


def mixed():
    """Six sizes, with classes and two captions each."""
    return files("mixed")


def masked():
    return pf.open({"image": path("mixed"), "mask": path("mixed-masks")})


def frames():
    return files("frames")


def masked_clips():
    masks = files("frame-masks", masks=["image"])
    return pf.open({"image": frames().clips(4), "mask": masks.clips(4)}).resize(8)


def two_sources():
    return pf.concat([files("classes"), mixed()], fields=["image", "label"])


def digits(name, **options):
    return pf.load(name, path("mnist"), rows=9, download=False, **options)


BUCKETS = pf.Buckets(area=16 * 16, step=4)
LISTED = [(16, 16), (12, 20), (12, 12)]
FLIP, SCALE, CROP = pf.Flip(), pf.Normalize(), pf.RandomCrop()

SOURCES = {
    "png folder": lambda: files("flat"),
    "one png": lambda: files("flat/3.png"),
    "glob": lambda: files("flat/1*.png"),
    "png modes": lambda: files("modes"),
    "png as gray": lambda: files("modes", mode="L"),
    "png as rgba": lambda: files("modes", mode="RGBA"),
    "png plainly converted": lambda: files("modes", plain_convert=True),
    "jpeg folder": lambda: files("jpeg"),
    "other codecs": lambda: files("codecs"),
    "class folders": lambda: files("classes"),
    "split folders": lambda: files("splits", "valid"),
    "captions": mixed,
    "csv table": lambda: files("table"),
    "jsonl table": lambda: files("jsonl"),
    "masks beside images": lambda: files("pairs"),
    "zip": lambda: files("classes.zip"),
    "deflated zip": lambda: files("deflated.zip"),
    "stylegan zip": lambda: files("stylegan.zip"),
    "tar": lambda: files("classes.tar"),
    "tar.gz": lambda: files("classes.tar.gz"),
    "webdataset": lambda: files("webdataset/{00..01}.tar"),
    "npy": lambda: files("one.npy"),
    "npy.gz": lambda: files("one.npy.gz"),
    "large npy": lambda: files("large.npy"),
    "npy of float planes": lambda: files("planes.npy"),
    "npy of clips": lambda: files("clips.npy"),
    "npy with labels": lambda: files("labeled", label_offset=1),
    "sharded npy": lambda: files("shards"),
    "npz": lambda: files("splits.npz", "test"),
    "deflated npz": lambda: files("deflated.npz"),
    "idx": lambda: files("mnist", "train"),
    "idx.gz": lambda: files("mnist-gz", "test"),
    "cifar binary": lambda: files("cifar-10-batches-bin", "train"),
    "cifar tar.gz": lambda: files("cifar-10-binary.tar.gz", "train"),
    "cifar python": lambda: files("cifar-python"),
    "pickle": lambda: files("arrays.pkl"),
    "contiguous hdf5": lambda: files("contiguous.h5"),
    "chunked hdf5": lambda: files("chunked.h5"),
    "time-major hdf5": lambda: files("time-major.h5", "train"),
    "hdf5 pyramid": lambda: files("pyramid.h5"),
    "tfrecord": lambda: files("records"),
    "tfrecord.gz": lambda: files("records.tfrecord.gz"),
    "raw tfrecord": lambda: files("raw.tfrecord"),
    "tfrecord pyramid": lambda: files("progan"),
    "parquet": lambda: files("table.parquet"),
    "array": lambda: pf.open(pixels(2, 9, 8, 12)),
    "join of arrays": memory,
    "join of folders": masked,
    "join with a table": lambda: pf.open({"image": path("flat"), "label": path("table.csv")}),
    "join with a dataset": lambda: pf.open(
        {"image": memory().select(slice(3, 10)), "caption": [["a", "b"], *"cdefgh"]}
    ),
    "shapes": lambda: pf.load("shapes", rows=9, size=16),
    "flying-shapes": lambda: pf.load("flying-shapes", split="test", rows=7, frames=3, seed=1),
    "stacked-mnist": lambda: digits("stacked-mnist"),
    "perturbed-mnist": lambda: digits("perturbed-mnist"),
    "multi-mnist": lambda: digits("multi-mnist"),
    "flying-mnist": lambda: digits("flying-mnist", frames=3),
}

CASES = {}
for name, source in SOURCES.items():
    needs = "pyarrow" if name == "parquet" else None
    # Each format has its own part in the key of latents.
    CASES[f"latents of {name}"] = encoding(
        lambda encode, source=source: encode(source().resize(4, filter="nearest")), needs=needs
    )
    if name in ("jpeg folder", "captions", "join of folders"):  # a batch needs one size
        CASES[name] = case(lambda source=source: source().resize(12), FLIP)
    else:
        CASES[name] = case(source, FLIP, needs=needs)

for crop in "center", "cover", "stretch", "adm", (1, 2, 13, 12):
    name = crop if isinstance(crop, str) else "a box"
    CASES[f"resize by {name}"] = case(lambda crop=crop: masked().resize((10, 8), crop), FLIP)
for crop in "celeba-close", "celeba-resize", "celeba-progan":
    CASES[f"resize by {crop}"] = case(lambda crop=crop: files("celeba").resize(16, crop))
for name in "lanczos", "bicubic", "bilinear", "box", "nearest":
    CASES[f"resize with {name}"] = case(lambda name=name: masked().resize(20, filter=name))
    CASES[f"resize floats with {name}"] = case(
        lambda name=name: files("planes.npy").resize(6, filter=name)
    )

CASES |= {
    # Sources that are not encoded.
    "moments in a folder": case(lambda: files("moments"), pf.ScaleLatent(0.5, [1, 2, 3, 4])),
    "moments in a zip": case(lambda: files("moments.zip"), pf.EDMNoise()),
    "moments cached": case(lambda: files("moments.zip").cache(), pf.EDMNoise()),
    "gmm": case(lambda: pf.load("gmm", rows=11), pf.FlowMatch(field="point")),
    "circle-gmm": case(lambda: pf.load("circle-gmm", rows=11, modes=3)),
    # Choices of rows.
    "select a slice": case(lambda: files("classes").select(slice(15, 1, -2))),
    "select a list": case(lambda: files("classes").select([9, 3, 3, -1, 0, 12, 7])),
    "select by flags": case(lambda: memory().select(np.arange(14) % 3 > 0)),
    "split kept": case(lambda: files("classes").split(0.3, seed=2)[0]),
    "split held out": case(lambda: files("classes").split(7)[1]),
    "select of a split": case(lambda: memory().split(3)[0].select(slice(2, None))),
    # Resizing.
    "resize by wide": case(lambda: files("pairs").resize((6, 12), "wide")),
    "resize rgba": case(lambda: files("modes", mode="RGBA").resize(6)),
    "resize doubles": case(lambda: pf.open(floats(3, 7, 8, 8, 2).astype(float)).resize(11)),
    "resize twice": case(lambda: mixed().resize(16).resize(6, filter="box")),
    "resize with conditioning": case(lambda: mixed().resize(12, conditioning=True), FLIP),
    "random crop": case(lambda: masked().resize(12, "random"), CROP, FLIP),
    "random crop of one size": case(lambda: files("pairs").resize(8, "random"), FLIP, CROP),
    "random crop with conditioning": case(
        lambda: mixed().resize(12, "random", conditioning=True), FLIP, CROP, SCALE
    ),
    # Buckets.
    "buckets": case(lambda: masked().resize(BUCKETS), FLIP),
    "buckets of jpegs": case(lambda: files("jpeg").resize(BUCKETS), FLIP, SCALE),
    "buckets from a list": case(lambda: mixed().resize(LISTED, "center", "bicubic"), last="drop"),
    "buckets without end": case(lambda: mixed().resize(BUCKETS), endless=True),
    "buckets on a rank": case(lambda: mixed().resize(BUCKETS), rank=1, world_size=2, last="pad"),
    "buckets of a split": case(lambda: mixed().split(4)[0].resize(BUCKETS), shuffle=False),
    "buckets with conditioning": case(lambda: mixed().resize(BUCKETS, conditioning=True), FLIP),
    "buckets with random crop": case(
        lambda: masked().resize(BUCKETS, "random", conditioning=True), CROP, FLIP
    ),
    "buckets without upscaling": case(
        lambda: mixed().resize(pf.Buckets(area=24 * 24, step=4, upscale=False))
    ),
    "buckets from a list without upscaling": case(
        lambda: mixed().resize(pf.Buckets([(20, 20), (16, 32), (12, 12)], upscale=False))
    ),
    # The cache.
    "cached files": case(lambda: files("classes.zip").cache(), FLIP, SCALE),
    "cached chunks": case(lambda: files("chunked.h5").cache()),
    "cached resize": case(lambda: masked().resize(12).cache(), FLIP, SCALE),
    "cached and then resized": case(lambda: files("flat").cache().split(5)[0].resize(6)),
    "cached random crop": case(lambda: masked().resize(12, "random").cache(), CROP, FLIP),
    "cached buckets": case(lambda: files("jpeg").resize(BUCKETS).cache(), FLIP, SCALE),
    "cached buckets with random crop": case(
        lambda: masked().resize(BUCKETS, "random", conditioning=True).cache(), FLIP, CROP
    ),
    # Clips.
    "clips": case(lambda: frames().resize(8).clips(5, 3), FLIP),
    "clips of whole folders": case(lambda: frames().clips().resize(8)),
    "clips of all rows": case(lambda: files("classes.tar").select(slice(9)).clips(2, by=None)),
    "clips by label": case(lambda: files("classes").clips(3, 1, by="label")),
    "clips with masks": case(masked_clips, pf.Frames(2, random=True), pf.RandomCrop(6), FLIP),
    "clips of a split": case(lambda: frames().resize(8).clips(4, 2).split(4)[0]),
    "clips without short ones": case(
        lambda: frames().select(slice(10, None)).resize(8).clips(4, drop_short=True)
    ),
    "clips of cached frames": case(
        lambda: frames().resize(8).cache().clips(6, 1), pf.Frames(3, 2, random=True), FLIP, SCALE
    ),
    "clips cached": case(lambda: frames().clips(4).resize(8).cache(), FLIP, SCALE),
    "clips with random crop": case(lambda: frames().resize(8, "random").clips(4), CROP),
    "clips of bucketed frames": case(lambda: frames().resize(BUCKETS).cache().clips(4), FLIP),
    "clips in buckets": case(lambda: frames().clips(4).resize(BUCKETS), pf.Frames(2)),
    "clips in cached buckets": case(
        lambda: frames().clips(4).resize(BUCKETS, "random").cache(), CROP
    ),
    "windows of stored clips": case(lambda: files("clips.npy"), pf.Frames(3, 2, random=True), FLIP),
    "windows of time-major clips": case(
        lambda: files("time-major.h5", "train"), pf.Frames(3, random=True), pf.Corrupt("bitflip")
    ),
    # Datasets end to end.
    "concat": case(lambda: pf.concat([files("one.npy"), files("shards")]), FLIP, SCALE),
    "concat of views": case(
        lambda: pf.concat([files("classes").split(5)[1], files("classes.zip").cache()])
    ),
    "concat of concats": case(lambda: pf.concat([pf.concat([memory()] * 2), memory()])),
    "concat of unequal sizes": case(lambda: two_sources().resize(12), FLIP),
    "concat with random crop": case(lambda: two_sources().resize(12, "random").cache(), CROP),
    "concat in buckets": case(lambda: two_sources().resize(BUCKETS).cache()),
    "concat of buckets": case(
        lambda: pf.concat(
            [mixed().resize(BUCKETS), files("jpeg").resize(LISTED), files("flat")], fields=["image"]
        )
    ),
    "concat of clips": case(lambda: pf.concat([frames().resize(8).clips(4)] * 2)),
    # Latents.
    "latents with mirrors": encoding(
        lambda encode: encode.vae(mixed().resize(8)), FLIP, pf.ScaleLatent(0.5, 0.25), pf.Diffuse()
    ),
    "latents without deviation": encoding(
        lambda encode: encode(
            files("flat"),
            half_means,
            transforms=[pf.BitDepth(5), pf.Normalize(mean=[120, 110, 100], std=64)],
        )
    ),
    "latents of half precision": encoding(
        lambda encode: encode(memory(), transforms=[SCALE, pf.Cast("bfloat16")]), pf.Cast("float16")
    ),
    "latents as planar tokens": encoding(
        lambda encode: encode(files("flat"), planar_tokens, channels_first=True, axes="NCHW")
    ),
    "latents in buckets": encoding(
        lambda encode: encode.vae(mixed().resize(BUCKETS, conditioning=True)), FLIP, pf.FlowMatch()
    ),
    "latents of cached buckets": encoding(
        lambda encode: encode(files("jpeg").resize(BUCKETS).cache()), endless=True
    ),
    "latents of text": encoding(lambda encode: encode.text(files("table")), pf.DropCaption(0.5)),
    "latents of images and text": encoding(
        lambda encode: encode.text(encode.vae(mixed().resize(BUCKETS))), FLIP, pf.DropCaption(0.5)
    ),
    "latents of a split": encoding(lambda encode: encode(files("classes").split(8)[1])),
    "latents of a concat": encoding(lambda encode: encode(two_sources().resize(8))),
    "latents of clips": encoding(lambda encode: encode.vae(frames().resize(4).clips(4)), FLIP),
    "latents split and cached": encoding(
        lambda encode: encode.vae(files("classes").resize(8)).split(5)[0].cache(), FLIP
    ),
    "latents selected from buckets": encoding(
        lambda encode: encode(mixed().resize(BUCKETS)).select(slice(1, None, 2))
    ),
    "latents in a concat": encoding(
        lambda encode: pf.concat([encode.vae(files(n).resize(8)) for n in ("flat", "jpeg")]),
        FLIP,
        plan=pf.Weighted([1, 2]),
    ),
    "latents in a join": encoding(
        lambda encode: encode.text(pf.open({"image": encode(memory()), "caption": ["a", ""] * 7}))
    ),
    # Orders and plans.
    "in order": case(memory, shuffle=False, last="drop"),
    "without end": case(memory, FLIP, endless=True),
    "on a rank": case(memory, SCALE, pf.Diffuse(), rank=2, world_size=3, last="pad"),
    "channels first": case(lambda: files("pairs"), FLIP, SCALE, channels_first=True),
    "weighted parts": case(lambda: two_sources().resize(8), plan=pf.Weighted([3, 1])),
    "weighted repeats": case(lambda: two_sources().resize(8), plan=pf.Weighted(repeats=[0.5, 2])),
    "weighted classes": case(memory, plan=pf.Weighted(by="label")),
    "weighted groups": case(memory, plan=pf.Weighted([2, 1], by=np.arange(14) < 5)),
    "weighted buckets": case(
        lambda: mixed().resize(BUCKETS), plan=pf.Weighted(repeats={"dog": 2}, by="label")
    ),
    "progressive level": case(lambda: masked().resize(16), plan=pf.Progressive(lod=1)),
    "progressive fade": case(memory, FLIP, SCALE, plan=pf.Progressive(lod=1.25, full_size=True)),
    "progressive schedule": case(
        lambda: files("classes").cache(),
        SCALE,
        plan=pf.Progressive(start=4, hold=4, fade=8, batch_sizes={4: 4, 8: 2}),
        endless=True,
    ),
    "progressive tfrecord": case(
        lambda: files("progan"), plan=pf.Progressive(lod=lambda p: p / 99)
    ),
    "progressive hdf5": case(lambda: files("pyramid.h5"), plan=pf.Progressive(0.5, resolution=4)),
    # Transforms, whose class names key their draws.
    "BitDepth": case(memory, pf.BitDepth(5, into="target"), pf.Normalize(field="target")),
    "Cast": case(memory, SCALE, pf.Diffuse(), pf.Cast("bfloat16")),
    "ChooseCaption": case(lambda: files("jsonl"), pf.ChooseCaption(), pf.DropCaption(0.4)),
    "ChooseCaption by separator": case(lambda: files("table"), pf.ChooseCaption(separator=" ")),
    "Corrupt bytes": case(memory, pf.Corrupt("uniform")),
    "Corrupt floats": case(memory, pf.Normalize((0, 1)), pf.Corrupt("uniform", 0.4)),
    "Dequantize": case(memory, pf.Dequantize(5), SCALE),
    "Diffuse linear": case(memory, SCALE, pf.Diffuse("linear", 50, "image", min_snr=5)),
    "Diffuse scaled": case(
        memory, SCALE, pf.Diffuse(pf.Schedule("scaled-linear", zero_terminal_snr=True), target="v")
    ),
    "Diffuse sigmoid": case(memory, SCALE, pf.Diffuse("sigmoid")),
    "DropCaption of arrays": case(
        lambda: pf.open({"image": memory(), "caption": floats(4, 14, 3, 5)}),
        pf.DropCaption(0.5, empty=0),
    ),
    "DropLabel": case(memory, pf.DropLabel(0.5, classes=4)),
    "EDMNoise": case(memory, SCALE, pf.EDMNoise(weight=True)),
    "Flip twice": case(memory, FLIP, pf.Flip(0.3)),
    "FlowMatch": case(memory, SCALE, pf.FlowMatch("logit-normal", shift=3)),
    "Frames of stills": case(memory, pf.Frames(3), pf.Corrupt("bitflip")),
    "Normalize": case(memory, pf.Normalize(mean=[120.5, 110, 100], std=64.2)),
    "OneHot": case(memory, pf.OneHot(4), pf.DropLabel(0.5)),
    "RandomCrop": case(lambda: files("pairs"), pf.RandomCrop((7, 9)), FLIP, SCALE),
    "own transform": case(memory, SCALE, brighten, FLIP),
}
