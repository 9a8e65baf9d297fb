"""Draws the steps of a pipeline, each as Python text and as its effect on the model.

The text is what runs, so a report cannot differ from the pipeline. To add a step, write one
function with `@step(VIEWS)`, `@step(PREPARATIONS)`, `@step(PLANS)` or `@step(TRANSFORMS)`, and
`require` whatever pixfeed would refuse it without.
"""

import collections
import contextlib
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import ml_dtypes
import numpy as np
from pipelines import model, sources
from pipelines.model import UnfitError, require, size_of

import pixfeed as pf

VIEWS, PREPARATIONS, PLANS, TRANSFORMS = [], [], [], []
CELEBA = (218, 178)


def step(kind, weight=1):
    return lambda fn: kind.extend([fn] * weight) or fn


def call(function, *arguments, **options):
    texts = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in options.items())]
    return f"{function}({', '.join(texts)})"


class Code(str):
    """An argument that is Python text already."""

    __repr__ = str.__str__


def first_fit(rng, choices, *arguments):
    for _ in range(20):
        with contextlib.suppress(UnfitError):
            return rng.choice(choices)(rng, *arguments)
    raise UnfitError


# Datasets


def bucket_of(row):
    """The size that `resize` was to give. Two such sizes may have latents of one size."""
    return row.get("_encoded") or row.get("_window") or size_of(row)


def batch_factor(shape):
    """For a batch size by bucket."""
    return 1 + (shape[-3] > shape[-2]) + (shape[-3] >= 10)


@dataclass(frozen=True)
class Data:
    code: str
    rows: list
    form: dict  # what the parts of a concat must share
    sources: dict  # the code of each source, by its variable
    classes: list | None
    prepared: tuple = ()  # the steps that another part must take to match
    parts: int = 0
    bucketed: bool = False
    is_split: bool = False

    def then(self, code, rows, **changes):
        return replace(self, code=f"{self.code}\n.{code}", rows=rows, **changes)

    def has(self, name):
        return name in self.rows[0]

    @property
    def sizes(self):
        return set(map(bucket_of, self.rows))

    @property
    def can_batch(self):
        return self.bucketed or len(self.sizes) == 1


def draw_form(rng):
    def sides():
        return rng.choice([8, 12, 16, rng.randint(5, 26)])

    sizes = [(sides(), sides()) for _ in range(rng.choice([1, 1, 2, 4]))]
    return {
        "sizes": [CELEBA] if rng.random() < 0.04 else sizes,
        "channels": rng.choice([3, 3, 3, 1, 4]),
        "fields": [name for name in ("label", "caption", "mask", "pair") if rng.random() < 0.5],
        "named": rng.random() < 0.5,
        "steady": rng.random() < 0.6,
    }


def draw_source(rng, form):
    store, seed = rng.choice(rng.choice([sources.ARRAYS, sources.FILES])), rng.randrange(10**6)
    most = 2 if form["sizes"] == [CELEBA] else 6
    lengths = [rng.randint(2, most) for _ in range(rng.randint(2, 3))]
    options = form | {"lengths": lengths if rng.random() < 0.7 else [min(most, 4)] * 2}
    if store in sources.ARRAYS:
        options["sizes"] = [rng.choice(form["sizes"])]
    else:
        lossy = [["jpg"], ["jpg", "png"]] if form["channels"] < 4 else []
        # Of several files a row, the suffix tells the field, so it must be the same in all rows.
        several = {"mask", "pair"} & set(form["fields"])
        options["suffixes"] = rng.choice([["png"], *lossy[: 1 if several else 2]])
    rows = [{"_name": f"#{i}"} | row for i, row in enumerate(sources.make_rows(seed, **options))]
    has_names = form["named"] and "label" in form["fields"]
    classes = sorted({row["label"] for row in rows}) if has_names else None
    name = f"source{seed}"
    code = f"sources.{store.__name__}(new_folder(), {call('sources.make_rows', seed, **options)})"
    return Data(name, rows, form, {name: code}, classes)


@step(VIEWS, 2)
def select(rng, data):
    count = len(data.rows)
    if rng.random() < 0.5:
        index = slice(rng.randrange(3), rng.choice([None, -1]), rng.choice([1, 1, 2]))
        index = rng.choice([index, index, slice(None, None, -1)])
        rows = data.rows[index]
    else:
        draw = rng.choice([rng.sample, rng.choices])
        index = draw(range(count), k=rng.randint((count + 1) // 2, count))
        index = [i - rng.choice([0, 0, count]) for i in index]
        rows = [data.rows[i] for i in index]
    require(rows)
    return data.then(call("select", index), rows)


@step(VIEWS)
def split(rng, data):
    count, seed, side = len(data.rows), rng.randrange(9), rng.choice([0, 0, 1])
    held_out = rng.choice([0.3, 0.5, 1, 3])
    held = held_out if isinstance(held_out, int) else round(held_out * count)
    require(0 < held < count)
    # The shuffle is a draw that nothing reports, so it is read from a split of row numbers.
    numbers = pf.open({"image": np.zeros((count, 8, 8, 3), np.uint8), "row": np.arange(count)})
    halves = [half[:]["row"].tolist() for half in numbers.split(held_out, seed)]
    assert (sorted(halves[0] + halves[1]), len(halves[1])) == (list(range(count)), held)
    code = f"{call('split', held_out, seed=seed)}[{side}]"
    return data.then(code, [data.rows[i] for i in halves[side]], is_split=True)


@step(VIEWS, 2)
def concat(rng, data):
    require(len(data.rows) < 16 and len(data.sources) < 3)
    parts = [data, *(_partner(rng, data) for _ in range(rng.choice([1, 1, 2])))]
    rng.shuffle(parts)
    rows = []
    for number, part in enumerate(parts):
        for row in part.rows:
            path = {"_path": (number, *row["_path"])} if "_path" in row else {}
            rows.append(row | path | {"_part": number})
    bucketed = data.bucketed
    require(len({_layout(row) for row in rows}) == 1)
    require(not data.has("_mirror") or bucketed or len(set(map(bucket_of, rows))) == 1)
    # The labels of single frames are not renumbered.
    require(np.ndim(rows[0].get("label")) == 0 or all(p.classes == data.classes for p in parts))
    listed = textwrap.indent("".join(f"{part.code},\n" for part in parts), "    ")
    return replace(
        data,
        code=f"pf.concat([\n{listed}])",
        rows=rows,
        sources={name: code for part in parts for name, code in part.sources.items()},
        classes=data.classes and list(dict.fromkeys(c for part in parts for c in part.classes)),
        parts=len(parts),
        is_split=any(part.is_split for part in parts),
    )


def _partner(rng, data):
    if rng.random() < 0.3:
        return select(rng, data)
    other = draw_source(rng, data.form)
    for prepare in data.prepared:
        other = prepare(other)
    return first_fit(rng, [select, split, cache, lambda rng, data: data], other)


def _layout(row):
    return tuple(
        np.shape(value)[:-3] if name in model.PIXELS else np.shape(value)
        for name, value in model.fields(row).items()
    )


@step(VIEWS, 2)
def cache(rng, data):
    require(data.can_batch)
    return data.then(rng.choice(["cache()", "cache()", "cache(fill='threads')"]), data.rows)


def saved(data, folder):
    data.save(folder / "saved")
    return pf.open(folder / "saved")


@step(VIEWS)
def save(rng, data):
    require(data.can_batch and not data.has("_window"))
    return replace(
        data, code=f"steps.saved(\n{textwrap.indent(data.code, '    ')}\n, new_folder())"
    )


def preparation(weight):
    """The function draws arguments and returns `prepare(data)`, which a concat repeats."""

    def register(draw):
        def run(rng, data):
            prepare = draw(rng, data)
            return replace(prepare(data), prepared=(*data.prepared, prepare))

        return step(PREPARATIONS, weight)(run)

    return register


def _resizing(rng, size, target_of, crops, bucketed):
    crop, conditioning = rng.choice(crops), rng.random() < 0.4
    conditioning &= crop in (None, "cover", "random", "stretch")
    filter = rng.choice(["lanczos", "bicubic", "bilinear", "box", "nearest"])
    options = {"crop": crop} if crop else {}
    usual = "bilinear" if crop == "torchvision" else "lanczos"
    options |= {"filter": filter} if crop != "adm" and filter != usual else {}
    options |= {"conditioning": True} if conditioning else {}
    crop = crop or ("cover" if bucketed or conditioning else "center")

    def prepare(data):
        require(not any(map(data.has, ["_window", "flipped", "_mirror"])))
        require("celeba" not in str(crop) or data.sizes == {CELEBA})
        rows = [model.resize(r, target_of(r), crop, filter, conditioning) for r in data.rows]
        return data.then(call("resize", size, **options), rows, bucketed=bucketed)

    return prepare


@preparation(4)
def resize(rng, data):
    size = rng.choice([8, 8, 12, 16, (4, 8), (rng.randint(3, 14), rng.randint(3, 14))])
    box = (rng.randrange(3), rng.randrange(3), rng.randint(4, 8), rng.randint(4, 8))
    crops = [None, "center", "cover", "random", "random", "stretch", "wide", "adm", box]
    crops += ["torchvision"] * isinstance(size, int)
    if data.sizes == {CELEBA}:
        crops = ["celeba-close", "celeba-resize", "celeba-progan", "adm"]
    target = (size, size) if isinstance(size, int) else size
    return _resizing(rng, size, lambda row: target, crops, False)


@preparation(3)
def buckets(rng, data):
    upscale = rng.random() < 0.7
    if rng.random() < 0.5:
        sizes = rng.sample([(4, 4), (8, 8), (12, 12), (6, 10), (11, 7), (4, 12), (14, 6)], 3)
        code, limits = call("pf.Buckets", sizes, upscale=upscale), {}
    else:
        area = rng.choice([64, 100, 200])
        limits = {"step": rng.choice([2, 4]), "max_aspect": rng.choice([2, 4])}
        sizes = model.sizes_of_area(area, **limits)
        code = call("pf.Buckets", area=area, **limits, upscale=upscale)

    def target_of(row):
        return model.bucket(size_of(row), sizes, upscale, **limits)

    crops = [None, "random", "random", "center", "stretch", "adm"]
    return _resizing(rng, Code(code), target_of, crops, True)


@preparation(4)
def clips(rng, data):
    length, stride = rng.choice([None, 1, 2, 3, 3, 4, 4, 5]), rng.choice([None, 1, 1, 2])
    by, drop_short = rng.choice(["folder", "folder", "label", None]), rng.random() < 0.5

    def prepare(data):
        require(not (data.is_split or data.has("_mirror") or data.has("_per_frame")))
        require(by != "label" or data.has("label"))
        rows = model.clips(data.rows, length, stride, by, drop_short)
        return data.then(call("clips", length, stride, by=by, drop_short=drop_short), rows, parts=0)

    return prepare


@preparation(1)
def encode(rng, data):
    name = rng.choice(["encoder", "sampling_encoder"])
    mirrors, normalized = rng.random() < 0.7, rng.random() < 0.5
    options = {"key": name, "mirrors": mirrors, "batch_size": rng.choice([1, 3, 16])}
    options |= {"transforms": [Code("pf.Normalize()")]} if normalized else {}

    def prepare(data):
        require(data.can_batch and not (data.has("_window") or data.has("_mirror")))
        require(CELEBA not in data.sizes)
        axes = "NTHWC" if data.has("_per_frame") else "NHWC"
        rows = [model.encode(row, mirrors, normalized) for row in data.rows]
        code = call("encode", Code(f"model.{name}"), **options, axes=axes)
        return data.then(code, rows)

    return prepare


def invert(row):
    """For `data.map`. It writes in place, which must reach no source and no cache."""
    row["pair"] = row["image"] // 2
    row["image"] ^= 255
    return row


@preparation(2)
def map_rows(rng, data):
    def prepare(data):
        require(not (data.has("_window") or data.has("_mirror")))
        rows = [invert(model.changed(row, np.copy)) for row in data.rows]
        return data.then("map(steps.invert, key='invert')", rows)

    return prepare


@preparation(1)
def join(rng, data):
    def prepare(data):
        require(not data.has("score"))
        scores = list(range(len(data.rows)))
        rows = [row | {"score": np.int64(n)} for row, n in zip(data.rows, scores, strict=True)]
        return data.then(call("join", score=scores), rows, parts=0)

    return prepare


def draw_data(rng):
    data = draw_source(rng, draw_form(rng))
    for _ in range(rng.randint(0, 6)):
        with contextlib.suppress(UnfitError):
            data = first_fit(rng, rng.choice([VIEWS, PREPARATIONS]), data)
    may_stay_mixed = rng.random() < 0.4 and not any(map(data.has, ["_window", "flipped"]))
    if not (data.can_batch or may_stay_mixed) or CELEBA in data.sizes:
        data = first_fit(rng, [resize, buckets], data)
    return data


# Plans


class Plan(NamedTuple):
    code: str = "None"
    repeats: Callable = lambda row: 1  # how often a row comes up in an epoch
    shares: tuple = ()  # or else: (row -> group, {group: its share of an epoch})
    per_batch: tuple = ()  # or else: (row -> group, the groups of the smallest batch)
    lod: Callable | None = None  # of a position
    apply: Callable = lambda row, lod: row


@step(PLANS, 2)
def no_plan(rng, data):
    return Plan()


def _groups(rng, data):
    """The model's key that groups the rows, its values, and the options that choose it."""
    if data.parts and rng.random() < 0.7:
        key, groups, options = "_part", range(data.parts), {}
        require({row[key] for row in data.rows} == set(groups))
    else:
        require(data.has("label") and np.ndim(data.rows[0]["label"]) == 0)
        key, groups, options = "label", sorted({row["label"] for row in data.rows}), {"by": "label"}
    return key, groups, options


@step(PLANS, 2)
def weighted(rng, data):
    key, groups, options = _groups(rng, data)
    numbers = {group: rng.randint(1, 3) for group in groups}
    given = numbers if options else list(numbers.values())
    if data.bucketed or rng.random() < 0.5:
        return Plan(call("pf.Weighted", repeats=given, **options), lambda row: numbers[row[key]])
    shares = {group: number / sum(numbers.values()) for group, number in numbers.items()}
    return Plan(call("pf.Weighted", given, **options), shares=(lambda row: row[key], shares))


@step(PLANS, 2)
def exact_shares(rng, data):
    key, groups, options = _groups(rng, data)
    if key == "label" and data.classes:
        groups = sorted(groups, key=data.classes.index)
    for size in data.sizes if data.bucketed else ():
        require({row[key] for row in data.rows if bucket_of(row) == size} == set(groups))
    numbers = dict.fromkeys(groups, 1) | {rng.choice(groups): rng.randint(1, min(len(groups), 2))}
    code = call(
        "pf.Weighted", numbers if options else [*numbers.values()], per_batch=True, **options
    )
    return Plan(code, per_batch=(lambda row: row[key], [*collections.Counter(numbers).elements()]))


@step(PLANS, 3)
def repeats_of_a_column(rng, data):
    name, key = rng.choice([("times", "_times"), ("score", "score")])
    require(all(key in row and np.ndim(row[key]) == 0 for row in data.rows))
    require(0 < sum(row[key] for row in data.rows) < 70)
    return Plan(call("pf.Weighted", repeats=name), lambda row: int(row[key]))


@step(PLANS, 2)
def progressive(rng, data):
    require(data.can_batch)
    require(not (data.bucketed or any(map(data.has, ["_window", "_mirror", "flipped"]))))
    (size,) = data.sizes
    most = max(level for level in range(3) if not any(side % 2**level for side in size))
    require(most)
    # Quarters blend exactly, so that rounding is beyond doubt.
    fixed, full_size = rng.randint(0, 4 * most) / 4, rng.random() < 0.3
    options, lod = rng.choice(
        [
            ({"lod": fixed}, lambda position: fixed),
            (
                {"start": min(size) >> most, "hold": 3, "fade": 4},
                lambda position: max(most - position // 7 - max(position % 7 - 3, 0) / 4, 0),
            ),
        ]
    )
    code = call("pf.Progressive", **options, full_size=full_size)
    return Plan(code, lod=lod, apply=lambda row, lod: model.at_level(row, lod, full_size))


# Transforms


class Transform(NamedTuple):
    """`apply(row, sample, **drawn)` gets the delivered sample for the draws that it reports.

    `choices(row)` lists the values of each draw that it does not report.
    """

    code: str
    apply: Callable
    choices: Callable = lambda row: {}


@step(TRANSFORMS, 3)
def flip(rng, rows):
    require("_mirror" not in rows[0] or (rows[0]["_mirror"] is not None and "stamp" not in rows[0]))
    p = rng.choice([0.5, 0.5, 0.5, 0.5, 0, 1])
    return Transform(
        call("pf.Flip", p),
        lambda row, sample, mirrored: model.flip(row) if mirrored else row,
        lambda row: {"mirrored": [0, 1] if p == 0.5 else [p]},
    )


@step(TRANSFORMS)
def vertical_flip(rng, rows):
    require("_mirror" not in rows[0])
    return Transform(
        "pf.Flip(axis='vertical')",
        lambda row, sample, mirrored: model.upside_down(row) if mirrored else row,
        lambda row: {"mirrored": [0, 1]},
    )


@step(TRANSFORMS, 2)
def rotate(rng, rows):
    require(not {"_mirror", "_window", "flipped"} & rows[0].keys())
    require(all(len(set(size_of(row))) == 1 for row in rows))
    return Transform(
        "pf.Rotate90()",
        lambda row, sample, quarters: model.turned(row, quarters),
        lambda row: {"quarters": range(4)},
    )


@step(TRANSFORMS)
def resized_crop(rng, rows):
    require(not {"_mirror", "_window", "flipped", "crop_box"} & rows[0].keys())
    require(rows[0]["image"].dtype != np.float32)
    size = rng.choice([(6, 6), (6, 6), (5, 9)])
    filter = rng.choice(["bilinear", "bicubic", "nearest"])

    def apply(row, sample):
        return model.resized_crop(row, sample.get("crop_box", (0, 0, 1, 1)), size, filter)

    return Transform(call("pf.RandomResizedCrop", size, filter=filter), apply)


@step(TRANSFORMS)
def shuffle_tags(rng, rows):
    require(isinstance(rows[0].get("caption"), str) and "_shuffled" not in rows[0])
    keep = rng.randrange(3)

    def apply(row, sample):
        return model.shuffled_tags(row, keep, sample["caption"]) | {"_shuffled": True}

    return Transform(call("pf.ShuffleTags", keep), apply)


@step(TRANSFORMS, 2)
def random_crop(rng, rows):
    require("_mirror" not in rows[0])
    size = None
    if "_window" not in rows[0]:
        sizes = np.array([size_of(row) for row in rows])
        size = tuple(max(1, side - rng.randrange(4)) for side in sizes.min(0).tolist())
        require((sizes - size + 1).prod(1).max() <= 40 and "_cropped" not in rows[0])  # for speed

    def choices(row):
        room = np.subtract(size_of(row), size or row["_window"]) + 1
        return {"top": range(room[0]), "left": range(room[1])}

    def apply(row, sample, top, left):
        return model.crop(row, size or row["_window"], top, left) | {"_cropped": True}

    def centre(row):
        top, left = (round((len(places) - 1) / 2) for places in choices(row).values())
        return {"top": [top], "left": [left]}

    if rng.random() < 0.25:
        return Transform(f"pf.CenterCrop({size or ''})", apply, centre)
    return Transform(f"pf.RandomCrop({size or ''})", apply, choices)


@step(TRANSFORMS, 3)
def frames(rng, rows):
    require("_mirror" not in rows[0] and "_window" not in rows[0])
    require(rows[0]["image"].ndim == 4 or rng.random() < 0.2)
    count, stride, at_random = rng.randint(1, 3), rng.randint(1, 2), rng.random() < 0.7
    length = model.length_of(rows[0])
    starts = length - (count - 1) * stride if length > 1 else 1
    require(starts > 0)
    return Transform(
        call("pf.Frames", count, stride, random=at_random),
        lambda row, sample, first: model.frames(row, count, stride, first),
        lambda row: {"first": range(starts if at_random else 1)},
    )


@step(TRANSFORMS, 3)
def normalize(rng, rows):
    require(rows[0]["image"].dtype != np.float32)
    options, ends = rng.choice(
        [({}, (-1, 1)), ({"range": (0, 1)}, (0, 1)), ({"mean": 102, "std": 51}, (-2, 3))]
    )
    return Transform(call("pf.Normalize", **options), lambda row, _: model.normalize(row, *ends))


def stamp(batch, rng):
    """A user's transform. It writes in place, which must reach no source and no cache."""
    batch["stamp"] = values = rng.integers(4)
    batch["image"][..., 0, 0, :] = values.reshape(-1, *[1] * (batch["image"].ndim - 3))
    return batch


def stamp_one(sample, rng):
    sample["stamp"] = sample["image"][..., 0, 0, :] = rng.integers(4)
    return sample


@step(TRANSFORMS, 2)
def own_function(rng, rows):
    require("_window" not in rows[0] and "stamp" not in rows[0])
    code = rng.choice(["pf.PerSample(steps.stamp_one)", "steps.stamp"])
    return Transform(code, lambda row, sample: model.stamp(row, sample["stamp"]))


def diffuse(rng, rows):
    require(rows[0]["image"].dtype == np.float32)
    schedule, target = rng.choice(list(model.SCHEDULES)), rng.choice(["noise", "image", "v"])
    return Transform(
        call("pf.Diffuse", schedule, target=target),
        lambda row, sample: model.diffuse(row, schedule, target, sample["t"], sample["noise"]),
    )


def cast(rng, rows):
    require(rows[0]["image"].dtype == np.float32)
    name, dtype = rng.choice([("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
    return Transform(call("pf.Cast", name), lambda row, sample: model.cast(row, dtype))


def draw_transforms(rng, rows, can_batch):
    """The rows go through each transform as it is drawn, to show what may follow."""
    chosen = []

    def add(choices):
        nonlocal rows
        with contextlib.suppress(UnfitError):
            chosen.append(new := first_fit(rng, choices, rows))
            blank = collections.defaultdict(int)
            rows = [
                new.apply(row, blank, **{name: each[0] for name, each in new.choices(row).items()})
                for row in rows
            ]

    if not can_batch:
        add([random_crop, resized_crop])
    for _ in range(rng.randint(0, 4)):
        add(TRANSFORMS)
    if "_window" in rows[0]:
        add([random_crop])
    if model.length_of(rows[0]) > 2:  # long clips are too rare to leave this to chance
        add([frames])
    for last in diffuse, cast:
        if rng.random() < 0.4:
            add([last])
    return chosen
