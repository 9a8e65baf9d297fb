"""The views of `pixfeed preview`, and the files that they are saved in."""

import dataclasses
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pixfeed._dataset.columns.levels import at_level
from pixfeed._dataset.sample import Sample, hints_for, pixel_fields, random_rows, read_sample
from pixfeed._dataset.table import Table
from pixfeed._image.drawing.colours import Range
from pixfeed._image.drawing.layout import framed, stacked
from pixfeed._image.drawing.sheet import Hints, Sheet
from pixfeed._image.drawing.text import sample_texts
from pixfeed._tools.preview.batch import batch_sheet, default_fields
from pixfeed._transforms.schedules import Schedule
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import BadRowError, Message, Option

_SIDE = 512  # to which larger images are shrunk as they are read
_NOISE_SHARES = 0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1  # how far along the schedule
_SMALLEST_LEVEL = 4
_MOST_BUCKETS = 24
_BUCKET_SIDE = 200  # of the longest bucket on the sheet
_MOST_ANIMATED = 200
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".gif": "GIF"}
_MILLISECONDS_PER_FRAME = 120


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

    def read(self, table: Table, rows: Rows) -> Sample:
        return read_sample(table, rows, max(self.size or 0, _SIDE), self.range)


def samples(table: Table, rows: Rows, style: Style) -> Drawing:
    sample = style.read(table, rows)
    return style.draw(sample.sheet(table.classes), sample.rows, sample.faults)


def batch(
    table: Table, values: Mapping[str, Any], position: int, count: int, style: Style
) -> Drawing:
    """A Loader's batch at this position, with channels last."""
    hints = hints_for(table, default_fields(values), values, style.range)
    sheet = batch_sheet(values, hints, count, table.classes, channels_last=True)
    for name in hints:
        field = np.asarray(values[name])
        low, high = float(field.min()), float(field.max())
        sheet.notes.append(f"{name} is {field.dtype} {field.shape}, from {low:.3g} to {high:.3g}.")
    lod = f", lod {values['lod']:.3g}" if "lod" in values else ""
    style = dataclasses.replace(style, title=f"{style.title}, position {position:,}{lod}")
    return style.draw(sheet, np.asarray(values["index"])[: len(sheet.texts)].tolist())


def noise(table: Table, rows: Rows, style: Style, schedule: str, seed: int) -> Drawing:
    """Each row along the schedule, with the same noise at every level."""
    sample, rng = style.read(table, rows), np.random.default_rng(seed)
    levels = _noise_levels(schedule)
    name = next(iter(sample.hints))
    style = dataclasses.replace(style, title=f"{style.title}, {schedule} schedule")
    if not sample.sizes:
        points = sample.batch[name]
        draws = rng.standard_normal(points.shape)
        panels = {text: a * points + s * draws for text, (a, s) in levels.items()}
        hints = dict.fromkeys(panels, sample.hints[name])
        sheet = Sheet(panels, hints, sample_texts(sample.batch, len(rows), table.classes))
        style = dataclasses.replace(style, columns=style.columns or 4, size=style.size or 220)
        return style.draw(sheet, sample.rows)

    plain = Sheet(sample.batch, {name: sample.hints[name]}, [])
    kind, (black, white) = plain.resolved[name]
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
    hint = Hints(kind, range=(-1, 1) if kind == "picture" else (-3, 3))
    sheet = _side_by_side(tiles, hint, list(levels))
    sheet.notes += plain.notes
    if [each.shape[-3:-1] for each in sample.batch[name]] != sample.sizes:
        sheet.notes.append("Large pictures were shrunk first, so they look noisier than they are.")
    style = dataclasses.replace(
        style, columns=len(levels), size=style.size or _small_tile_size(sample)
    )
    return style.draw(sheet, sample.rows, sample.faults)


def levels(table: Table, rows: Rows, style: Style) -> Drawing:
    """Each row as `pf.Progressive` serves it, from the lowest resolution to the full one."""
    table.refuse_latents("The view of levels", "Show its samples instead")
    name = _main_image(table)
    height, width = table.fields[name].shape[-3:-1]
    if height is None or width is None or height % 2 or width % 2:
        resize = Option("resize", 64, "data.resize(64)")
        raise ValueError(Message("Levels need one size that can be halved,", "as with {}.", resize))
    halvings = min((side & -side).bit_length() - 1 for side in (height, width))
    lods = [
        n for n in range(halvings, -1, -1) if n < 2 or min(height, width) >> n >= _SMALLEST_LEVEL
    ]
    full, shown = table.uniform_columns[name], []
    for lod in lods:
        view = table.replace(columns={name: at_level(full, lod)})
        shown.append(style.read(view, rows))
    good = [row for row in rows.tolist() if all(row in each.rows for each in shown)]
    tiles = [each.batch[name][each.rows.index(row)] for row in good for each in shown]
    tiles = [tile if style.animated or tile.ndim == 3 else tile[0] for tile in tiles]
    texts = [f"{width >> lod}x{height >> lod}, lod {lod}" for lod in lods]
    sheet = _side_by_side(tiles, shown[-1].hints[name], texts)
    style = dataclasses.replace(
        style, columns=len(lods), size=style.size or _small_tile_size(shown[-1])
    )
    return style.draw(sheet, good, shown[-1].faults)


def buckets(table: Table, count: int, style: Style, seed: int) -> Drawing:
    """Some rows of each bucket, all to one scale, from the widest bucket to the tallest."""
    assignment = table.columns[_main_image(table)].buckets
    if assignment is None:
        problem = f"{table.origin.source} is not in buckets."
        raise ValueError(Message(problem, "Give their size with --buckets."))
    sizes, of_row = assignment.sizes, assignment.of_row[table.selection.all_rows()]
    counts = np.bincount(of_row, minlength=len(sizes))
    fullest = [n for n in np.argsort(-counts, kind="stable")[:_MOST_BUCKETS] if counts[n]]
    zoom = (style.size or _BUCKET_SIDE) / sizes[fullest].max()
    parts, shown, notes, faults = [], [], [], []
    for bucket in sorted(fullest, key=lambda n: sizes[n, 0] / sizes[n, 1]):
        members, (height, width) = np.flatnonzero(of_row == bucket), sizes[bucket].tolist()
        try:
            sample = style.read(table, members[random_rows(len(members), count, seed)])
        except BadRowError as fault:  # none of them is readable
            faults.append(fault)
            continue
        title = f"{width}x{height}: {len(members):,} of {len(table):,} rows"
        size = max(round(zoom * max(height, width)), 1)
        sheet = sample.sheet(table.classes)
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


def check_target(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"Cannot tell an image format from {path}. End it in .png, .jpg or .gif.")
    if not path.parent.is_dir():
        raise ValueError(f"The folder of {path} does not exist. Create it, or give another --out.")


def save(frames: list[Image.Image], path: Path) -> None:
    options: dict[str, Any] = {"quality": 92, "subsampling": 0}
    if len(frames) > 1:
        size = max(each.width for each in frames), max(each.height for each in frames)
        frames = [_padded(each, size) for each in frames]
        options = {"save_all": True, "append_images": frames[1:], "loop": 0}
        options["duration"] = _MILLISECONDS_PER_FRAME
    content = io.BytesIO()  # a failed encoding must not destroy an older file
    frames[0].save(content, _FORMATS[path.suffix.lower()], **options)
    path.write_bytes(content.getbuffer())


def _padded(frame: Image.Image, size: tuple[int, int]) -> Image.Image:
    padded = Image.new("RGB", size, "white")
    padded.paste(frame)
    return padded


def _main_image(table: Table) -> str:
    if not (names := pixel_fields(table)):
        raise ValueError(f"{table.origin.source} has no images. Show its samples instead.")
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
    blanks: list[list[str]] = [[] for _ in range(len(tiles) - len(texts))]
    return Sheet({"image": tiles}, {"image": hints}, blanks + [[text] for text in texts])


def _small_tile_size(sample: Sample) -> int:
    """A tile size at which eight or nine fit across a screen."""
    side = max(map(max, sample.sizes))
    return 128 // side * side or 128
