"""`pf.Dataset`, the public face of a Table."""

import os
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.cache import cached_table
from pixfeed._dataset.clips import clips
from pixfeed._dataset.encode.encode import encoded
from pixfeed._dataset.encode.encoder import Encoder
from pixfeed._dataset.fill.run import PLACES
from pixfeed._dataset.map import mapped
from pixfeed._dataset.names import Names
from pixfeed._dataset.resize import DEFAULT_FILTER, resized
from pixfeed._dataset.save.save import save
from pixfeed._dataset.selection import Index
from pixfeed._dataset.split import split
from pixfeed._dataset.table import Table
from pixfeed._image.buckets import Buckets
from pixfeed._image.resizing import is_sequence
from pixfeed._transforms.spec import USUAL_MASKS, Field
from pixfeed._util.arguments import (
    check_column,
    flag,
    one_of,
    real_number,
    seed_number,
    whole_number,
)
from pixfeed._util.errors import escaped


class Dataset:
    """Named fields of equal length, read on demand. `pf.open` makes one; it never changes.

    >>> data = pf.open(np.zeros((100, 32, 32, 3), np.uint8))
    >>> data[0]["image"].shape, data[[3, 3, -1]]["image"].shape
    ((32, 32, 3), (3, 32, 32, 3))
    """

    def __init__(self, table: Table) -> None:
        self._table = table

    def __len__(self) -> int:
        return self._table.selection.length

    @overload
    def __getitem__(self, index: str) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, index: Index) -> dict[str, Any]: ...
    def __getitem__(self, index: Index | str) -> dict[str, Any] | NDArray[Any]:
        """Reads one row, or several stacked. Slices, lists and arrays index as in NumPy.

        A name gives that plain field or column of `metadata`, for all rows. No pixel is read.
        """
        table = self._table
        if not isinstance(index, str):
            return table.read(table.selection.rows_at(index), table.columns)
        if index not in table.columns:
            check_column(index, [*table.columns, *table.metadata.columns])
        elif table.columns[index].spec.is_pixels:
            raise TypeError(f"{index!r} holds pixels. Read some rows, as in data[rows][{index!r}].")
        return table.values(index)

    def __contains__(self, name: object) -> bool:
        """Whether it has a field or a column of `metadata` of this name."""
        return name in self._table.columns or name in self._table.metadata.columns

    def __repr__(self) -> str:
        source = self._table.origin.source
        lines = [f"Dataset of {len(self):,} row{'s' * (len(self) != 1)} from {source}"]
        width = max(map(len, self._table.columns))
        for name, (shape, dtype) in self.fields.items():
            kind = "str" if dtype.kind == "O" else f"{dtype} {shape}"
            varying = "sizes" if None in shape[-3:] else "lengths"
            lines.append(f"  {name:{width}}  {kind}" + f"  {varying} differ" * (None in shape))
        if (classes := self.classes) is not None:
            more = ", ..." * (len(classes) > 5)
            lines.append(f"  {len(classes):,} classes: {', '.join(classes[:5])}{more}")
        if ignored := self._table.origin.ignored:
            lines.append(f"  {ignored:,} other file{'s' * (ignored != 1)} ignored")
        for name, text in ("license", self.license), ("citation", self.citation):
            if text:
                lines.append(f"  {name}: {text}")
        return "\n".join(map(escaped, lines))

    def _repr_html_(self) -> str | None:
        from pixfeed._dataset.html import dataset_html

        return dataset_html(self._table, self.__repr__)

    @property
    def fields(self) -> dict[str, Field]:
        """The shape and dtype of a row, by field. Shapes are inferred from up to eight images."""
        return dict(self._table.fields)

    @property
    def names(self) -> Names:
        """Each row's path within the source, or else `source#row`. Index it as a NumPy array.

        >>> data.select([7, 3]).names[[0, 1]].tolist()
        ['an array#7', 'an array#3']
        """
        return Names(self._table.names, self._table.selection)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """Each image's height and width as `data[i]` gives it; zeros if its header is unreadable.

        Nothing is decoded. The headers of image files are read once, and their sizes are kept.

        >>> len(data.select(data.sizes.min(axis=1) >= 32))
        100
        """
        return self._table.sizes()

    @property
    def metadata(self) -> list[str]:
        """The names of the source's other columns, each of which `data[name]` gives.

        They are in no batch and no fingerprint, unless `fields=` of `pf.open` names them. A missing
        number is NaN, and a missing text is empty.

        >>> data.metadata
        []
        """
        return [name for name in self._table.metadata.columns if name not in self._table.columns]

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, if the source has names.

        >>> labelled = pf.open({"image": data, "label": ["dog", "cat"] * 50})
        >>> labelled.classes, labelled[:2]["label"]
        (['cat', 'dog'], array([1, 0]))
        """
        return None if self._table.classes is None else list(self._table.classes)

    @property
    def license(self) -> str | None:
        """The terms of a well-known dataset, or where to read them.

        >>> data.license is None, data.citation is None  # only `pf.load` knows them
        (True, True)
        """
        return self._table.origin.license

    @property
    def citation(self) -> str | None:
        """The work to cite for a well-known dataset."""
        return self._table.origin.citation

    @property
    def fingerprint(self) -> str:
        """Covers relative names, sizes, a sample of the bytes, the rows and their preparation.

        It is cheap and survives copying, but can miss an edit.
        """
        return self._table.fingerprint

    def select(self, rows: Index) -> "Dataset":
        """A view of these rows, which copies no pixels.

        >>> len(data.select(slice(10))), len(data.select([3, 3, -1]))
        (10, 3)
        """
        return Dataset(self._table.select(rows))

    def split(
        self, held_out: int | float, seed: int = 0, *, by: str | None = None
    ) -> tuple["Dataset", "Dataset"]:
        """Two views in random order: the rest, and `held_out` rows (a count or a fraction).

        >>> train, valid = data.split(0.1)
        >>> len(train), len(valid)
        (90, 10)

        Args:
            by: A plain field or a column of `metadata`, such as "video" after `clips`. Rows with
                one value stay on one side, and `held_out` then counts those values.
        """
        rest, held = split(self._table, held_out, seed_number(seed), by)
        return Dataset(rest), Dataset(held)

    def join(self, /, **sources: Any) -> "Dataset":
        """All fields of this dataset, and one more for each source. A taken name is replaced.

        Files, tables with the column `file_name`, and dicts by name are matched by `names` or else
        by stem, and may cover more rows than this view. Arrays and lists are matched by row.

        >>> data.join(score=np.linspace(0, 1, 100))[99]["score"].item()
        1.0

        Args:
            sources: Anything that a dict of `pf.open` takes. To give one options, open it first.
        """
        from pixfeed._formats.open import joined

        return Dataset(joined(self._table, sources))

    def map(
        self,
        fn: Callable[[dict[str, Any]], Mapping[str, Any]],
        key: str | None = None,
        *,
        masks: Sequence[str] = USUAL_MASKS,
        thread_safe: bool = True,
    ) -> "Dataset":
        """Fixed work on each row, done when the row is read. `cache()` keeps its results.

        `fn` runs now on up to eight rows, to infer the fields, and then on several threads at
        once. It must always give the same for a row; random work belongs in a transform.

        >>> def add_edges(row):
        ...     grey = row["image"].mean(axis=2, dtype=np.float32)
        ...     return row | {"edges": np.hypot(*np.gradient(grey))}
        >>> data.map(add_edges, key="edges-v1").cache().fields["edges"]
        Field(shape=(32, 32, 1), dtype=dtype('float32'))

        Args:
            fn: Takes a row as `data[i]` gives it, and returns a dict with any fields. New arrays
                of an image's proportions are images, which move with it.
            key: Names all that `fn` does. Change it with `fn`. `cache` and `encode` need it.
            masks: The new fields whose pixels are ids. Booleans always are.
            thread_safe: With False, only one thread at a time runs `fn`.
        """
        masks = (masks,) if isinstance(masks, str) else tuple(masks)
        return Dataset(mapped(self._table, fn, key, masks, flag("thread_safe", thread_safe)))

    def resize(
        self,
        size: int | tuple[int, int] | Buckets | Sequence[tuple[int, int]],
        crop: str | tuple[int, int, int, int] | None = None,
        filter: str = DEFAULT_FILTER,
        *,
        conditioning: bool = False,
        draft: bool = False,
    ) -> "Dataset":
        """Images and masks at one size, with the bytes that Pillow gives for the same steps.

        >>> data.resize(16).fields["image"].shape
        (16, 16, 3)

        Args:
            size: A side, (height, width), `pf.Buckets`, or a list of the buckets' sizes.
            crop: "center" (the largest central box of that aspect), "cover" (resize to cover the
                size, then keep the centre), "random" (the same, but the Loader's `pf.RandomCrop()`
                chooses what to keep), "stretch" (no crop), a box (left, top, right, bottom), or a
                published one: "wide", "adm", "celeba-close", "celeba-resize", "celeba-progan".
                "torchvision" is its `Resize` and `CenterCrop`, by default with "bilinear".
                The default is "center", but "cover" with buckets or `conditioning`.
            filter: "lanczos", "bicubic", "bilinear", "box" or "nearest". Masks take the nearest.
            conditioning: Add SDXL's `original_size`, `crop_top_left` and `target_size`, with
                `resized_size` and `flipped`. `pf.Flip` and `pf.RandomCrop` keep them true.
            draft: Decode JPEGs at a half, a quarter or an eighth of their size, wherever that
                enlarges nothing. It is faster, and gives the bytes of Pillow's `draft` followed by
                the same steps.
        """
        conditioning, draft = flag("conditioning", conditioning), flag("draft", draft)
        return Dataset(resized(self._table, size, crop, filter, conditioning, draft))

    def clips(
        self,
        length: int | Sequence[int] | None = None,
        step: int | None = None,
        *,
        fps: float | Fraction | None = None,
        by: str | None = "folder",
        drop_short: bool = False,
    ) -> "Dataset":
        """Consecutive frames as rows of (T, H, W, C). A clip never spans two sequences.

        A video is a sequence. Single frames that are files play in natural order, so frame10
        follows frame9; other rows in their own. The clips' `metadata` has `video` and `start`.

        >>> data.clips(8, step=4, by=None)[:]["image"].shape
        (24, 8, 32, 32, 3)

        Args:
            length: Frames a clip. By default each sequence is one clip. For videos it may be a
                list, which makes buckets: each gives clips of the longest length that fits.
            step: Frames from the start of one clip to the next. The default is `length`.
            fps: For videos: frame k of a clip is the one on screen k / fps seconds after its
                start, and `step` counts at this rate too. By default every frame is taken.
            by: What makes a sequence: a "folder" of files, a run of equal values in the field or
                column of `metadata` of this name, or, with None, all rows.
            drop_short: Leave out the sequences that are shorter than `length`.
        """
        given: Any = length
        given = given if is_sequence(given) and len(given) else [given]
        lengths = [] if length is None else sorted({whole_number("length", n, 1) for n in given})
        # A float such as 30000 / 1001 becomes that very ratio.
        rate = None if fps is None else Fraction(real_number("fps", fps, 0.001, 10_000))
        rate = rate and rate.limit_denominator(100_000)
        step = None if step is None else whole_number("step", step, 1)
        drop_short = flag("drop_short", drop_short)
        return Dataset(clips(self._table, lengths, step, rate, by, drop_short))

    def cache(
        self, fill: Literal["threads", "ray"] | None = None, *, max_size: float | None = None
    ) -> "Dataset":
        """The same dataset, with each row kept under `$PIXFEED_CACHE` once it has been prepared.

        The cache is lossless, lasts between runs, and is shared by all views and processes. An
        edited source gets a new one.

        >>> small = data.resize(16).cache()
        >>> small.fingerprint == data.resize(16).fingerprint
        True

        Args:
            fill: Prepare all rows of this view now, on local "threads" or as tasks on a "ray"
                cluster that shares the cache folder. By default each is kept when it is first read.
            max_size: Keep only as many rows as fit into this many bytes. The others are read from
                the source each time.
        """
        if fill is not None:
            one_of("fill", fill, PLACES)
        if max_size is not None:
            real_number("max_size", max_size, 0)
        return Dataset(cached_table(self._table, fill, max_size)) if len(self) else self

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

        The output is kept under `$PIXFEED_CACHE` by each row's content, so after any change to the
        data only new rows are encoded. An interrupted call resumes, and ranks share the work. A
        Loader draws a fresh latent at each visit; `data[i]` gives the mean.

        >>> def encoder(pixels):
        ...     mean = pixels[:, ::4, ::4]
        ...     return mean, np.full_like(mean, 0.1)
        >>> latents = data.encode(encoder, key="toy", transforms=[pf.Normalize()], mirrors=True)
        >>> pf.Loader(latents, 4, transforms=[pf.Flip(), pf.FlowMatch()]).at(0)["noisy"].shape
        (4, 8, 8, 3)

        Args:
            fn: Takes a batch of the field. It returns an array, a tuple (mean, deviation), a
                diffusers encoder's output, or a dict of those with a field each. For text, a list
                of arrays may differ in length. It may be None once all is stored.
            key: Names the encoder, its weights and all else that `fn` does. Change it with them.
            field: What is encoded: images, text such as "caption", or any other numbers.
            transforms: `pf.Normalize`, `pf.Cast` or `pf.BitDepth`, run before `fn`.
            mirrors: Also encode each image's mirror, for `pf.Flip` to pick.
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
        one_of("field", field, self._table.columns)
        return Dataset(encoded(self._table, encoder, fill))

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes this view's prepared rows, pixels or latents, as safetensors shards.

        `pf.open(folder)` reads them anywhere, without the source or the cache, and a Loader gives
        the same batches. The folder is whole or absent, even after a kill.

        >>> data.resize(16).save("small")
        >>> pf.open("small").fields["image"].shape
        (16, 16, 3)

        Args:
            folder: A path or a URL.
            overwrite: Replace a saved dataset. A folder with any other file is never replaced.
            storage_options: For a URL's file system, as in `pf.open`.
        """
        save(self._table, os.fsdecode(folder), flag("overwrite", overwrite), storage_options or {})


def table_of(data: Dataset) -> Table:
    """What the other packages read of a user's Dataset."""
    return data._table
