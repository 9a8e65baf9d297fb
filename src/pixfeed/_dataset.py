"""Named columns of one length, and views of them."""

import contextlib
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from pixfeed._arguments import flag, one_of, real_number, seed_number, whole_number
from pixfeed._columns.cached import bytes_to_fill, cached, describe_caches
from pixfeed._columns.column import Column, Field, Rows
from pixfeed._columns.fitting import fitted
from pixfeed._columns.latent import refuse_latents, visible_field, visible_values
from pixfeed._columns.sequences import Sequences
from pixfeed._digest import digest, spread
from pixfeed._encoding.encode import encoded
from pixfeed._encoding.encoder import Encoder
from pixfeed._errors import BadRowError, DataError, plain
from pixfeed._filling.caches import fill_caches
from pixfeed._filling.pieces import PLACES
from pixfeed._images.buckets import Buckets
from pixfeed._lazy import lazy
from pixfeed._random.keys import derive_key
from pixfeed._selection import Index, Selection
from pixfeed._storage.cache_folder import check_room
from pixfeed._storage.packed import Strings

_PROBED_ROWS = 8  # enough to notice most collections of mixed sizes


class Origin(NamedTuple):
    """Where a dataset's columns come from."""

    source: str  # as the user gave it
    ignored: int = 0  # how many of its files are not data
    names: Strings | None = None  # each row's path within the source, where rows are files
    license: str | None = None
    citation: str | None = None
    parts: Rows | None = None  # the row at which each part of a `pf.concat` ends
    format: str | None = None
    is_split: bool = False  # rows were taken out at random, so neighbours are not consecutive

    @classmethod
    def merged(cls, origins: Sequence["Origin"], between: str) -> "Origin":
        """That of a dataset made of these. Its `names` and `parts` are left to the caller."""

        def distinct(texts: Iterable[str | None]) -> Iterable[str]:
            return dict.fromkeys(filter(None, texts))

        return cls(
            between.join(distinct(each.source for each in origins)),
            sum({each.source: each.ignored for each in origins}.values()),
            license="; ".join(distinct(each.license for each in origins)) or None,
            citation="; ".join(distinct(each.citation for each in origins)) or None,
            is_split=any(each.is_split for each in origins),
        )


class Dataset:
    """Named fields of equal length, read on demand. `pf.open` makes one; it never changes.

    >>> data = pf.open(np.zeros((100, 32, 32, 3), np.uint8))
    >>> data[0]["image"].shape, data[[3, 3, -1]]["image"].shape
    ((32, 32, 3), (3, 32, 32, 3))
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        origin: Origin,
        classes: Sequence[str] | None = None,
        selection: Selection | None = None,
        caches: bool = False,
    ) -> None:
        self._columns = dict(columns)
        self._origin = origin
        self._classes = classes
        self._caches = caches  # whether columns derived from these are to be cached too
        self._selection = selection or Selection(len(next(iter(columns.values()))))

    def __len__(self) -> int:
        return self._selection.length

    def __getitem__(self, index: Index) -> dict[str, Any]:
        """Reads one row, or several stacked. Slices, lists and arrays index as in NumPy."""
        return self._read(self._selection.rows_at(index), self._columns)

    def __repr__(self) -> str:
        lines = [f"Dataset of {len(self):,} row{'s' * (len(self) != 1)} from {self._origin.source}"]
        width = max(map(len, self._columns))
        for name, (shape, dtype) in self.fields.items():
            kind = "str" if dtype.kind == "O" else f"{dtype} {shape}"
            lines.append(f"  {name:{width}}  {kind}" + "  sizes differ" * (None in shape))
        if self._classes is not None:
            more = ", ..." * (len(self._classes) > 5)
            lines.append(f"  {len(self._classes):,} classes: {', '.join(self._classes[:5])}{more}")
        if ignored := self._origin.ignored:
            lines.append(f"  {ignored:,} other file{'s' * (ignored != 1)} ignored")
        for name, text in ("license", self.license), ("citation", self.citation):
            if text:
                lines.append(f"  {name}: {text}")
        return "\n".join(map(plain, lines))

    def _repr_html_(self) -> str | None:
        from pixfeed._sheets.notebook import dataset_html

        return dataset_html(self)

    @property
    def fields(self) -> dict[str, Field]:
        """The shape and dtype of a row, by field. A few encoded pictures speak for all."""
        return dict(self._fields)

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, if the source has names.

        >>> labelled = pf.open({"image": data, "label": ["dog", "cat"] * 50})
        >>> labelled.classes, labelled[:2]["label"]
        (['cat', 'dog'], array([1, 0]))
        """
        return None if self._classes is None else list(self._classes)

    @property
    def license(self) -> str | None:
        """The terms of a well-known dataset, or where to read them.

        >>> data.license is None, data.citation is None  # only `pf.load` knows them
        (True, True)
        """
        return self._origin.license

    @property
    def citation(self) -> str | None:
        """The work to cite for a well-known dataset."""
        return self._origin.citation

    @lazy
    def fingerprint(self) -> str:
        """Covers relative names, sizes, a sample of the bytes, the rows and their preparation.

        It is cheap and survives copying, but can miss an edit.
        """
        columns = sorted((name, c.kind, c.fingerprint()) for name, c in self._columns.items())
        return digest(*columns, self._selection.fingerprint())[:16]

    def select(self, rows: Index) -> "Dataset":
        """A view of these rows, which copies no pixels.

        >>> len(data.select(slice(10))), len(data.select([3, 3, -1]))
        (10, 3)
        """
        return self._view(self._selection.select(rows), self._origin)

    def split(self, held_out: int | float, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Two views in random order: the rest, and `held_out` rows (a count or a fraction).

        >>> train, valid = data.split(0.1)
        >>> len(train), len(valid)
        (90, 10)
        """
        if isinstance(held_out, numbers.Integral):
            count = whole_number("held_out", held_out)
        else:
            count = round(real_number("held_out, as a fraction,", held_out, 0, 1) * len(self))
        if not 0 < count < len(self):
            raise ValueError(
                f"held_out={held_out} would hold out {count:,} of {len(self):,} rows. Give a count "
                "or a fraction that leaves rows on both sides."
            )
        shuffled = self._selection.shuffled(derive_key(seed_number(seed), "split"))
        rest, held = shuffled.select(slice(count, None)), shuffled.select(slice(count))
        origin = self._origin._replace(is_split=True)
        return self._view(rest, origin), self._view(held, origin)

    def resize(
        self,
        size: int | tuple[int, int] | Buckets | Sequence[tuple[int, int]],
        crop: str | tuple[int, int, int, int] | None = None,
        filter: str = "lanczos",
        *,
        conditioning: bool = False,
    ) -> "Dataset":
        """Pictures and masks at one size, with the bytes that Pillow gives for the same steps.

        >>> data.resize(16).fields["image"].shape
        (16, 16, 3)

        Args:
            size: A side, (height, width), `pf.Buckets`, or a list of the buckets' sizes.
            crop: "center" (the largest central box of that aspect), "cover" (resize to cover the
                size, then keep the centre), "random" (the same, but the Loader's `pf.RandomCrop()`
                chooses what to keep), "stretch" (no crop), a box (left, top, right, bottom), or a
                published one: "wide", "adm", "celeba-close", "celeba-resize", "celeba-progan".
                The default is "center", but "cover" with buckets or `conditioning`.
            filter: "lanczos", "bicubic", "bilinear", "box" or "nearest". Masks take the nearest.
            conditioning: Add SDXL's `original_size`, `crop_top_left` and `target_size`, with
                `resized_size` and `flipped`. `pf.Flip` and `pf.RandomCrop` keep them true.
        """
        refuse_latents(self._columns, "resize", "Call it before encode")
        if all(column.kind == "plain" for column in self._columns.values()):
            raise ValueError(f"{self._origin.source} has no picture or mask to resize.")
        conditioning = flag("conditioning", conditioning)
        columns = fitted(self._columns, size, crop, filter, conditioning, self._origin.source)
        return Dataset(columns, self._origin, self._classes, self._selection)

    def clips(
        self,
        length: int | None = None,
        step: int | None = None,
        *,
        by: str | None = "folder",
        drop_short: bool = False,
    ) -> "Dataset":
        """Consecutive frames as rows of (T, H, W, C). A clip never spans two sequences.

        Files play in natural order, so frame10 follows frame9; other rows in their own.

        >>> data.clips(8, step=4, by=None)[:]["image"].shape
        (24, 8, 32, 32, 3)

        Args:
            length: Frames a clip. By default each sequence is one clip, so all must be as long.
            step: Frames from the start of one clip to the next. The default is `length`.
            by: What makes a sequence: a "folder" of files, a run of equal values in the field of
                this name, or, with None, all rows.
            drop_short: Leave out the sequences that are shorter than `length`.
        """
        length = None if length is None else whole_number("length", length, 1)
        step = None if step is None else whole_number("step", step, 1)
        refuse_latents(self._columns, "clips", "Call it before encode")
        origin = self._origin
        if origin.is_split:
            raise ValueError("split has left gaps between the frames. Call clips before split.")
        sequences = Sequences(self._columns, self._selection, origin.names, by, origin.source)
        cuts = sequences.cut(length, step, flag("drop_short", drop_short))
        origin = origin._replace(names=sequences.names(cuts), parts=None)
        return Dataset(sequences.columns(cuts), origin, self._classes)

    def cache(self, fill: Literal["threads", "ray"] | None = None) -> "Dataset":
        """The same dataset, with each row kept under `$PIXFEED_CACHE` once it has been prepared.

        The cache is lossless, lasts between runs, and is shared by all views and processes. An
        edited source gets a new one.

        >>> small = data.resize(16).cache()
        >>> small.fingerprint == data.resize(16).fingerprint
        True

        Args:
            fill: Prepare all rows of this view now, on local "threads" or as tasks on a "ray"
                cluster that shares the cache folder. By default each is kept when it is first read.
        """
        if fill is not None:
            one_of("fill", fill, PLACES)
        if not len(self):
            return self
        columns = {name: cached(self._settled(name, "cache")) for name in self._columns}
        check_room(sum(bytes_to_fill(c, len(self)) for c in columns.values()), self._origin.source)
        describe_caches(columns, self._origin.source)
        if fill is not None:
            fill_caches(columns.values(), self._selection, fill, self._origin.source)
        return Dataset(columns, self._origin, self._classes, self._selection, caches=True)

    def encode(
        self,
        fn: Callable[[Any], Any] | None,
        *,
        key: str,
        field: str = "image",
        transforms: Sequence[Any] = (),
        mirrors: bool = False,
        to: Literal["numpy", "torch", "jax", "tensorflow"] = "numpy",
        device: Any = None,
        channels_first: bool | None = None,
        axes: str | None = None,
        batch_size: int = 16,
        fill: Literal["threads", "ray"] = "threads",
    ) -> "Dataset":
        """Runs an encoder over this view's rows, once, and puts its output in place of `field`.

        The output is kept under `$PIXFEED_CACHE`. An interrupted call resumes, and ranks share the
        work. A Loader draws a fresh latent at each visit; `data[i]` gives the mean.

        >>> def encoder(pixels):
        ...     mean = pixels[:, ::4, ::4]
        ...     return mean, np.full_like(mean, 0.1)
        >>> latents = data.encode(encoder, key="toy", transforms=[pf.Normalize()], mirrors=True)
        >>> pf.Loader(latents, 4, transforms=[pf.Flip(), pf.FlowMatch()]).at(0)["noisy"].shape
        (4, 8, 8, 3)

        Args:
            fn: Takes a batch of the field. It returns an array, a tuple (mean, deviation), a
                diffusers encoder's output, or a dict of those with a field each. It may be None
                once all is stored.
            key: Names the encoder, its weights and all else that `fn` does. Change it with them.
            field: What is encoded: pictures, text such as "caption", or any other numbers.
            transforms: `pf.Normalize`, `pf.Cast` or `pf.BitDepth`, run before `fn`.
            mirrors: Also encode each picture's mirror, for `pf.Flip` to pick.
            to: The framework of `fn`'s batch, as for a Loader. Text is a list of str.
            device: Where that batch goes. With Ray, a GPU here is asked for by each task.
            channels_first: Lay that batch out as (..., C, H, W). The default is for torch only.
            axes: The layout of what `fn` returns, such as "NCHW", where its shape is ambiguous.
            batch_size: The most rows that `fn` gets at once.
            fill: "ray" runs `fn` in tasks on a cluster that shares the cache folder.
        """
        encoder = Encoder(
            fn, key, field, mirrors, transforms, to, device, channels_first, axes, batch_size
        )
        one_of("fill", fill, PLACES)
        if not len(self):
            raise ValueError("The dataset has no rows. Select at least one.")
        settled = {field: self._settled(one_of("field", field, self._columns), "encode")}
        source = self._origin.source
        columns = encoded(self._columns | settled, self._selection, encoder, fill, source)
        return Dataset(columns, self._origin, self._classes, self._selection, self._caches)

    def _read(self, chosen: Rows, names: Iterable[str]) -> dict[str, Any]:
        rows, result = self._selection(chosen.ravel()), {}
        for name in names:
            if len(rows):
                column = self._columns[name].sized_like(int(rows[0]))
                values = visible_values(column, column.read(rows))
            else:
                shape, dtype = self.fields[name]
                values = np.empty([0, *(side or 0 for side in shape)], dtype)
            values = values.reshape(chosen.shape + values.shape[1:])
            result[name] = values.tolist() if values.dtype == object else values[()]
        return result

    def _view(self, selection: Selection, origin: Origin) -> "Dataset":
        return Dataset(self._columns, origin, self._classes, selection, self._caches)

    @lazy
    def _fields(self) -> dict[str, Field]:
        fields = {}
        for name, column in self._columns.items():
            probed = {} if column.bucketing() else self._probe(column)
            found = {each.field for each in probed.values()}
            fields[name] = visible_field(column, found.pop() if len(found) == 1 else column.field)
        return fields

    @lazy
    def _sized_columns(self) -> dict[str, Column]:
        """The columns, each held to one shape: that of the first row that is readable."""
        first = self._selection.row(0)
        return {
            name: next(iter(self._probe(column).values()), None) or column.sized_like(first)
            for name, column in self._columns.items()
        }

    def _settled(self, name: str, asker: str) -> Column:
        """A column with one shape, or with buckets."""
        column = self._columns[name]
        if column.bucketing():
            return column
        if None in self.fields[name].shape and len(sized := self._probe(column)) > 1:
            odd = next(row for row in sized if sized[row].field != sized[min(sized)].field)
            asker = "encode" if column.kind == "latent" else asker
            raise DataError(
                f"The pictures differ in size, such as {sized[odd].name(min(sized))} and "
                f"{sized[odd].name(odd)}. Call resize before {asker}."
            )
        return self._sized_columns[name]

    def _probe(self, column: Column) -> dict[int, Column]:
        """The column sized like each of a few readable rows."""
        if None not in column.field.shape:
            return {0: column}
        sized = {}
        for row in self._selection(spread(len(self), _PROBED_ROWS)).tolist():
            with contextlib.suppress(BadRowError):  # reported when the row is asked for
                sized[row] = column.sized_like(row)
        return sized
