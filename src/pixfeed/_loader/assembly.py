"""Makes the batches of steps: rows, columns, transforms, framework."""

import functools
import itertools

import numpy as np

from pixfeed._dataset.choices import EncodedChoices
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.items import sharing_items
from pixfeed._dataset.table import Table
from pixfeed._loader.plans.steps import Batcher, Samples, Step
from pixfeed._loader.substitution import BadRows, Substitutes
from pixfeed._transforms.base import Batch
from pixfeed._transforms.chain import Chain
from pixfeed._transforms.frameworks.handoff import Handoff
from pixfeed._transforms.lazy.deferred import finished
from pixfeed._transforms.lazy.executor import load
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.buffers import Allocate
from pixfeed._util.errors import BadRowError

Assembled = tuple[Batch, BadRows]


class Assembler:
    """Reads, transforms and converts batches. It is thread-safe."""

    def __init__(
        self, table: Table, chain: Chain, handoff: Handoff, substitutes: Substitutes | None
    ) -> None:
        self._table = table
        self._chain = chain
        self._handoff = handoff
        self._substitutes = substitutes
        self._specs = {name: column.spec for name, column in table.columns.items()}
        self._specs["index"] = FieldSpec((), np.dtype(np.int64))
        self._specs["padding"] = FieldSpec((), np.dtype(bool))
        self.can_bundle = (
            chain.keeps_samples_apart and substitutes is None and not chain.finishes_on_device
        )

    def make(self, batcher: Batcher, allocate: Allocate, steps: list[Step]) -> list[Assembled]:
        """A batch for each step. Several need `can_bundle`, and the same level and bucket."""
        try:
            if len(steps) > 1:
                return self._bundle(batcher, allocate, steps)
            batch, bad_rows = self._make(batcher, allocate, steps[0].lod, batcher.samples(steps[0]))
            return [(self._handoff(batch), bad_rows)]
        except StopIteration as error:  # it would look like the end of the epoch
            raise RuntimeError("A transform raised StopIteration.") from error
        except Exception as error:
            start = steps[0].start
            error.add_note(f"In the batch at position {start}: see loader.at({start}).")
            if isinstance(error, BadRowError):
                error.add_note('To train on past bad rows, give the Loader on_error="substitute".')
            raise

    def deliver(self, assembled: Assembled) -> Batch:
        """The last step, on the consumer's thread: reports bad rows, and waits for the device."""
        batch, bad_rows = assembled
        if self._substitutes and bad_rows:
            self._substitutes.report(bad_rows)
        if self._handoff.receive:
            self._handoff.receive(batch)
        # Not on the loader's threads: all JAX processes must start their operations in one order.
        return finished(batch) if self._chain.finishes_on_device else batch

    def _bundle(self, batcher: Batcher, allocate: Allocate, steps: list[Step]) -> list[Assembled]:
        whole, _ = self._make(batcher, allocate, steps[0].lod, batcher.samples(*steps))
        ends = itertools.accumulate((step.size * len(batcher.ranks) for step in steps), initial=0)
        parts = itertools.starmap(slice, itertools.pairwise(ends))
        cut = [(name, values) for name, values in whole.items() if type(values) is not float]  # lod
        return [(self._handoff(whole | {n: v[part] for n, v in cut}), {}) for part in parts]

    @sharing_items()
    def _make(
        self, batcher: Batcher, allocate: Allocate, lod: float | None, samples: Samples
    ) -> Assembled:
        levels, lod = batcher.levels, lod or 0.0  # the level of detail, in progressive growing
        columns = levels.columns(lod) if levels else self._columns()
        fetch = functools.partial(self._fetch, columns, allocate)
        if self._substitutes:
            batch, bad_rows = self._substitutes.read(samples.rows, fetch)
        else:
            batch, bad_rows = fetch(samples.rows), {}
        batch.fields["padding"] = samples.padding
        if levels:
            full_size = levels.plan.full_size if batcher.full_size is None else batcher.full_size
            zoom = 2 ** int(lod) if full_size else 1
            for name in batch.pixel_fields():
                fade = lod % 1 if batch.kind(name) == Kind.IMAGE else 0.0
                batch.fields[name] = batch.fields[name]._replace(fade=fade, zoom=zoom)
            batch.fields["lod"] = lod
        return self._chain(batch, samples.positions), bad_rows

    def _columns(self) -> dict[str, Column]:
        return self._table.columns if self._chain.takes_mixed_sizes else self._table.uniform_columns

    def _fetch(self, columns: dict[str, Column], allocate: Allocate, index: Rows) -> WorkingBatch:
        """Plain fields are read now. Pixels wait for the transforms, which may need only a part."""
        rows = self._table.selection(index)
        batch = WorkingBatch(len(rows), self._specs, allocate)
        for name, column in columns.items():
            if not column.spec.is_pixels:
                values = column.read(rows, allocate)
                batch.fields[name] = values.tolist() if values.dtype.hasobject else values
                if column.spec.text_field is not None:
                    batch.choices[name] = EncodedChoices(column, rows)
                continue
            lazy = column.fetch(rows)
            # Whether a row is bad must not depend on which part of it a sample takes.
            batch.fields[name] = load(lazy, allocate) if self._substitutes else lazy
            if column.spec.uncropped:
                batch.specs[name] = column.spec.with_size(*column.crop_size(int(rows[0])))
        if self._substitutes:
            self._chain.check_sizes(batch)
        batch.fields["index"] = index
        return batch
