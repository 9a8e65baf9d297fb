"""Progressive growing: the level of detail, and the batch size, at each position."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass

from pixfeed._dataset.cache import bytes_to_fill, cached
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.levels import ReducedColumn, at_level
from pixfeed._dataset.table import Table
from pixfeed._io.cache_folder import check_room
from pixfeed._transforms.spec import Kind
from pixfeed._util.arguments import flag, real_number, whole_number
from pixfeed._util.errors import Message

_PROGAN_PHASE = 600_000  # images


@dataclass(frozen=True)
class Progressive:
    """A Loader's `plan` that serves images at a level of detail, as ProGAN trains on them.

    Level 0 is full size, and each further level halves it. Level 2.3 is level 2, blended three
    tenths of the way to its own 2x2 mean. A batch has one level, the float `batch["lod"]`: that of
    the first position of its global batch.

    >>> plan = pf.Progressive(start=4, hold=1000, fade=1000, batch_sizes={4: 64, 8: 32})
    >>> loader = pf.Loader(data, 16, plan=plan, endless=True)
    >>> [(b["lod"], b["image"].shape) for b in map(loader.at, (0, 1500, 6000))]
    [(3.0, (64, 4, 4, 3)), (2.5, (32, 8, 8, 3)), (0.0, (16, 32, 32, 3))]

    Args:
        lod: A level, or a function from position to level. Or else give the schedule:
        start: The first resolution (the shorter side). By default 4, if there is a schedule.
        hold: For how many images each resolution is held. By default 600,000.
        fade: Over how many images the next one then fades in. By default 600,000.
        batch_sizes: The batch size on each rank, by resolution. Others take the Loader's.
        resolution: A lower resolution that is to count as full size, and so as level 0.
        full_size: Enlarge every batch to full size by repeating its pixels.
    """

    lod: float | Callable[[int], float] | None = None
    _: KW_ONLY
    start: int | None = None
    hold: int | None = None
    fade: int | None = None
    batch_sizes: Mapping[int, int] | None = None
    resolution: int | None = None
    full_size: bool = False

    def __post_init__(self) -> None:
        if self.lod is not None and self._has_schedule:
            raise ValueError(
                Message(
                    "", "Give Progressive either {lod} or a schedule ({start}, {hold}, {fade})."
                )
            )
        if self.lod is not None and not callable(self.lod):
            real_number("lod", self.lod, 0)
        for name in "start", "resolution":
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), 1)
        for name in "hold", "fade":
            if getattr(self, name) is not None:
                real_number(name, getattr(self, name), 0)
        if not isinstance(self.batch_sizes, Mapping | None):
            raise TypeError(
                f"batch_sizes must be like {{4: 128, 8: 64}}, not {self.batch_sizes!r}."
            )
        for resolution, size in (self.batch_sizes or {}).items():
            whole_number("A resolution in batch_sizes", resolution, 1)
            whole_number(f"batch_sizes[{resolution}]", size, 1, 2**31)
        flag("full_size", self.full_size)

    @property
    def _has_schedule(self) -> bool:
        return (self.start, self.hold, self.fade) != (None, None, None)


class Levels:
    """A Progressive plan applied to one table."""

    def __init__(self, plan: Progressive, table: Table) -> None:
        self.plan = plan
        self._table = table
        self._columns: dict[int, dict[str, Column]] = {}
        table.refuse_latents("Progressive", "Encode each resolution by itself")
        sizes = [
            c.spec.shape[-3:-1] for c in table.uniform_columns.values() if c.spec.kind != Kind.PLAIN
        ]
        if not sizes:
            raise ValueError("Progressive needs images, but the dataset has none.")
        self._size = height, width = sizes[0]
        self._halvings = min((side & -side).bit_length() - 1 for size in sizes for side in size)
        self._skipped = 0  # the levels above `resolution`
        self._skipped = self._level_of("resolution", plan.resolution or min(height, width))
        self._first = self._level_of("start", plan.start or 4) if plan._has_schedule else 0
        self.batch_sizes = {
            self._level_of("The batch_sizes key", resolution): size
            for resolution, size in (plan.batch_sizes or {}).items()
            if resolution <= min(height, width) >> self._skipped  # a table may cover larger sets
        }
        if not callable(plan.lod):
            # Report an unusable cache now, not in the middle of a run.
            columns = self.columns(self.lod(0)).values()
            if table.cached:
                check_room(bytes_to_fill(columns, len(table)), table.origin.source)

    @property
    def size_varies(self) -> bool:
        """Whether batches may differ in height and width along the run."""
        return not self.plan.full_size and (callable(self.plan.lod) or self.plan._has_schedule)

    def lod(self, position: int) -> float:
        plan = self.plan
        if plan.lod is not None:
            return self.check_lod(plan.lod(position) if callable(plan.lod) else plan.lod)
        hold, fade = (_PROGAN_PHASE if n is None else n for n in (plan.hold, plan.fade))
        phase, within = divmod(position, hold + fade) if hold + fade else (0, 0)
        return max(self._first - phase - (max(within - hold, 0) / fade if fade else 0.0), 0.0)

    def check_lod(self, lod: object) -> float:
        level, most = real_number("lod", lod), self._halvings - self._skipped
        if not 0 <= level <= most:
            height, width = (side >> self._skipped for side in self._size)
            raise ValueError(
                f"lod={level:g} is out of range: images of {width}x{height} halve {most} times, "
                f"to {width >> most}x{height >> most}. Give a level from 0 to {most}, or resize "
                "the data to a larger power of two."
            )
        return level

    def columns(self, lod: float) -> dict[str, Column]:
        """The table's columns at the size of this level, before any fade."""
        level = math.floor(lod) + self._skipped
        if level not in self._columns:
            made = {n: at_level(column, level) for n, column in self._table.uniform_columns.items()}
            if self._table.cached:
                made |= {n: cached(c) for n, c in made.items() if isinstance(c, ReducedColumn)}
            self._columns.setdefault(level, made)
        return self._columns[level]

    def _level_of(self, name: str, resolution: int) -> int:
        side = min(self._size)
        sides = [side >> level for level in range(self._skipped, self._halvings + 1)]
        if resolution not in sides:
            raise ValueError(
                f"{name} {resolution} is not a level: images of {self._size[1]}x{self._size[0]} "
                f"halve evenly to the resolutions {', '.join(map(str, sides))}. Give one of those, "
                "or resize the data to a power of two."
            )
        return sides.index(resolution)
