"""Each view draws chosen rows of a dataset in its own way."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pixfeed._dataset.columns.latent import refuse_latents
from pixfeed._dataset.columns.levels import at_level
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Table
from pixfeed._loader.loader import Loader
from pixfeed._tools.preview.colours import Range
from pixfeed._tools.preview.layout import framed, stacked
from pixfeed._tools.preview.sample import Sample, hints_for, pixel_fields, random_rows, read_sample
from pixfeed._tools.preview.sheet import Hints, Sheet, shown_fields
from pixfeed._transforms.schedules import Schedule
from pixfeed._util.errors import BadRowError

_SIDE = 512  # to which larger images are shrunk as they are read
_NOISE_SHARES = 0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1  # how far along the schedule
_SMALLEST_LEVEL = 4
_MOST_BUCKETS = 24
_BUCKET_SIDE = 200  # of the longest bucket on the sheet
_MOST_ANIMATED = 200


class Drawing(NamedTuple):
    frames: list[Image.Image]  # several make an animation
    rows: list[int]
    notes: list[str]
    faults: Sequence[BadRowError] = ()


@dataclasses.dataclass(frozen=True)
class Style:
    title: str = ""
    columns: int | None = None
    size: int | None = None
    range: Range | None = None
    animated: bool = False

    def draw(self, sheet: Sheet, rows: list[int], faults: Sequence[BadRowError] = ()) -> Drawing:
        if not self.animated or sheet.frames == 1:
            frames = [sheet.draw(self.columns, self.size, self.title)]
        else:
            if (count := min(sheet.frames, _MOST_ANIMATED)) < sheet.frames:
                sheet.notes.append(f"The first {count} of {sheet.frames:,} frames.")
            frames = [
                sheet.draw(self.columns, self.size, f"Frame {number}. {self.title}", number)
                for number in range(count)
            ]
        return Drawing(frames, rows, frames[0].info["notes"], faults)

    def read(self, data: Dataset, rows: Sequence[int]) -> Sample:
        return read_sample(data, rows, max(self.size or 0, _SIDE), self.range)


def samples(data: Dataset, rows: Sequence[int], style: Style) -> Drawing:
    sample = style.read(data, rows)
    return style.draw(sample.sheet(data.classes), sample.rows, sample.faults)


def batch(loader: Loader, position: int, count: int, style: Style) -> Drawing:
    """What the model is given at this position. The loader must put channels last."""
    values, data = loader.at(position), loader.dataset
    hints = hints_for(data, shown_fields(values), values, style.range)
    sheet = Sheet(values, hints, count, data.classes)
    for name in hints:
        field = np.asarray(values[name])
        low, high = float(field.min()), float(field.max())
        sheet.notes.append(f"{name} is {field.dtype} {field.shape}, from {low:.3g} to {high:.3g}.")
    lod = f", lod {values['lod']:.3g}" if "lod" in values else ""
    style = dataclasses.replace(style, title=f"{style.title}, position {position:,}{lod}")
    return style.draw(sheet, np.asarray(values["index"])[: len(sheet.texts)].tolist())


def noise(data: Dataset, rows: Sequence[int], style: Style, schedule: str, seed: int) -> Drawing:
    """Each row along the schedule, with the same noise at every level."""
    sample, rng = style.read(data, rows), np.random.default_rng(seed)
    levels = _noise_levels(schedule)
    name = next(iter(sample.hints))
    style = dataclasses.replace(style, title=f"{style.title}, {schedule} schedule")
    if not sample.sizes:
        points = sample.batch[name]
        draws = rng.standard_normal(points.shape)
        panels = {text: a * points + s * draws for text, (a, s) in levels.items()}
        hints = dict.fromkeys(panels, sample.hints[name])
        sheet = Sheet(panels | {"label": sample.batch.get("label")}, hints, len(rows), data.classes)
        style = dataclasses.replace(style, columns=style.columns or 4, size=style.size or 220)
        return style.draw(sheet, sample.rows)

    plain = Sheet(sample.batch, {name: sample.hints[name]}, len(rows))
    kind, (black, white) = plain.looks[name]
    if kind == "mask":
        raise ValueError(f"{name} is a mask, and only images are noised. Show its samples.")
    tiles = []
    for image in sample.batch[name]:
        clean = image if style.animated or image.ndim == 3 else image[0]
        clean = clean.astype(np.float32)
        if kind == "picture":  # as by Normalize; latents are noised as they are
            clean = 2 * (clean - black) / (white - black) - 1
        draws = rng.standard_normal(clean.shape, np.float32)
        tiles += [a * clean + s * draws for a, s in levels.values()]
    hint = Hints(kind, range=(-1, 1) if kind == "picture" else (-3, 3), channels_last=True)
    sheet = _side_by_side(tiles, hint, list(levels))
    sheet.notes += plain.notes
    if [each.shape[-3:-1] for each in sample.batch[name]] != sample.sizes:
        sheet.notes.append("Large images were shrunk first, so they look noisier than they are.")
    style = dataclasses.replace(style, columns=len(levels), size=style.size or _narrow(sample))
    return style.draw(sheet, sample.rows, sample.faults)


def levels(data: Dataset, rows: Sequence[int], style: Style) -> Drawing:
    """Each row as `pf.Progressive` serves it, from the lowest resolution to the full one."""
    refuse_latents(table_of(data).columns, "The view of levels", "Show its samples instead")
    name = _main_image(data)
    height, width = data.fields[name].shape[-3:-1]
    if height is None or width is None or height % 2 or width % 2:
        raise ValueError("Levels need one size that can be halved, as with data.resize(64).")
    halvings = min((side & -side).bit_length() - 1 for side in (height, width))
    lods = [
        n for n in range(halvings, -1, -1) if n < 2 or min(height, width) >> n >= _SMALLEST_LEVEL
    ]
    full, shown = table_of(data).uniform_columns[name], []
    for lod in lods:
        view = Dataset(
            Table(
                {name: at_level(full, lod, False)},
                table_of(data).origin,
                None,
                table_of(data).selection,
            )
        )
        shown.append(style.read(view, rows))
    good = [row for row in rows if all(row in each.rows for each in shown)]
    tiles = [each.batch[name][each.rows.index(row)] for row in good for each in shown]
    tiles = [tile if style.animated or tile.ndim == 3 else tile[0] for tile in tiles]
    texts = [f"{width >> lod}x{height >> lod}, lod {lod}" for lod in lods]
    sheet = _side_by_side(tiles, shown[-1].hints[name], texts)
    style = dataclasses.replace(style, columns=len(lods), size=style.size or _narrow(shown[-1]))
    return style.draw(sheet, good, shown[-1].faults)


def buckets(data: Dataset, count: int, style: Style, seed: int) -> Drawing:
    """Some rows of each bucket, all to one scale, from the widest bucket to the tallest."""
    bucketing = table_of(data).columns[_main_image(data)].buckets
    if bucketing is None:
        raise ValueError(
            f"{table_of(data).origin.source} is not in buckets. Give their size with --buckets."
        )
    sizes, of_row = bucketing.take(table_of(data).selection.all_rows())
    counts = np.bincount(of_row, minlength=len(sizes))
    fullest = [n for n in np.argsort(-counts, kind="stable")[:_MOST_BUCKETS] if counts[n]]
    zoom = (style.size or _BUCKET_SIDE) / sizes[fullest].max()
    parts, shown, notes, faults = [], [], [], []
    for bucket in sorted(fullest, key=lambda n: sizes[n, 0] / sizes[n, 1]):
        members, (height, width) = np.flatnonzero(of_row == bucket), sizes[bucket].tolist()
        try:
            sample = style.read(data, members[random_rows(len(members), count, seed)].tolist())
        except BadRowError as fault:  # none of them is readable
            faults.append(fault)
            continue
        title = f"{width}x{height}: {len(members):,} of {len(data):,} rows"
        size = max(round(zoom * max(height, width)), 1)
        sheet = sample.sheet(data.classes)
        parts.append(sheet.draw(style.columns or count, size, title, frame=0))
        shown += sample.rows
        notes += sheet.notes
        faults += sample.faults
    if not parts:
        raise faults[0]
    hidden = np.count_nonzero(counts) - len(fullest)
    more = [f"{hidden:,} emptier buckets are not shown."] * bool(hidden)
    sheets = [framed(stacked(parts), style.title, more)]
    return Drawing(sheets, shown, list(dict.fromkeys(notes + more)), faults)


def _main_image(data: Dataset) -> str:
    if not (names := pixel_fields(data)):
        raise ValueError(f"{table_of(data).origin.source} has no images. Show its samples instead.")
    return names[0]


def _noise_levels(schedule: str) -> dict[str, tuple[float, float]]:
    """The shares of the image and of the noise at each level, by its caption."""
    if schedule == "flow":
        return {f"t = {t:g}": (1 - t, t) for t in _NOISE_SHARES}
    kept = Schedule(schedule).alphas_cumprod.tolist()
    steps = [min(round(share * len(kept)), len(kept) - 1) for share in _NOISE_SHARES]
    return {f"t = {t}": (kept[t] ** 0.5, (1 - kept[t]) ** 0.5) for t in steps}


def _side_by_side(tiles: list[Any], hints: Hints, texts: list[str]) -> Sheet:
    """A row of tiles for each sample, with the texts under the last row."""
    labels = [""] * (len(tiles) - len(texts)) + texts
    return Sheet({"image": tiles}, {"image": hints}, len(tiles), labels=labels)


def _narrow(sample: Sample) -> int:
    """A tile size at which eight or nine fit across a screen."""
    side = max(map(max, sample.sizes))
    return 128 // side * side or 128
