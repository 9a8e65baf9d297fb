"""Makes the batches of steps: rows, columns, transforms, framework."""

import functools
import itertools

from pixfeed._dataset.columns.column import Column, Rows
from pixfeed._dataset.table import Table
from pixfeed._loader.plans.bucket_groups import BucketGroups
from pixfeed._loader.plans.steps import Batcher, Samples, Step
from pixfeed._loader.substitution import BadRows, Substitutes
from pixfeed._transforms.base import Batch
from pixfeed._transforms.chain import Chain
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.frameworks.handoff import Handoff
from pixfeed._transforms.pending import Pending
from pixfeed._transforms.spec import Kind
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
        self._kinds = {name: column.kind for name, column in table.columns.items()}
        self._kinds |= {"index": Kind.PLAIN, "padding": Kind.PLAIN}
        self.can_bundle = chain.keeps_samples_apart and substitutes is None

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
        return batch

    def _bundle(self, batcher: Batcher, allocate: Allocate, steps: list[Step]) -> list[Assembled]:
        whole, _ = self._make(batcher, allocate, steps[0].lod, batcher.samples(*steps))
        ends = itertools.accumulate((step.size * len(batcher.ranks) for step in steps), initial=0)
        parts = itertools.starmap(slice, itertools.pairwise(ends))
        cut = [(name, values) for name, values in whole.items() if type(values) is not float]  # lod
        return [(self._handoff(whole | {n: v[part] for n, v in cut}), {}) for part in parts]

    def _make(
        self, batcher: Batcher, allocate: Allocate, lod: float | None, samples: Samples
    ) -> Assembled:
        levels, lod = batcher.levels, lod or 0.0
        if batcher.buckets:
            read = functools.partial(self._read_bucket, batcher.buckets, allocate)
        else:
            columns = levels.columns(lod) if levels else self._table.uniform_columns
            read = functools.partial(self._read, columns, allocate)
        draft, bad_rows = (
            self._substitutes.read(samples.rows, read)
            if self._substitutes
            else (read(samples.rows), {})
        )
        draft.fields["padding"] = samples.padding
        if levels:
            zoom = 2 ** int(lod) if levels.plan.full_size else 1
            for name in draft.pixel_fields():
                fade = lod % 1 if self._kinds[name] == Kind.IMAGE else 0.0
                draft.fields[name] = draft.fields[name]._replace(fade=fade, zoom=zoom)
            draft.fields["lod"] = lod
        return self._chain(draft, samples.positions), bad_rows

    def _read_bucket(self, buckets: BucketGroups, allocate: Allocate, index: Rows) -> Draft:
        return self._read(buckets.columns_like(int(index[0])), allocate, index)

    def _read(self, columns: dict[str, Column], allocate: Allocate, index: Rows) -> Draft:
        rows = self._table.selection(index)
        draft = Draft(len(rows), self._kinds, allocate)
        for name, column in columns.items():
            if column.kind != "plain" and (found := column.in_memory(rows)):
                draft.fields[name] = Pending(*found)
                continue
            if column.kind != "plain" and (uncut := column.uncut()) is not None:
                draft.fields[name] = Pending.to_be_cut(uncut.each(rows), column.field)
                continue
            values = allocate((len(rows), *column.field.shape), column.field.dtype)
            column.read_into(rows, values)
            if column.kind != "plain":
                draft.fields[name] = Pending(values)
            else:
                draft.fields[name] = values.tolist() if values.dtype.hasobject else values
        draft.fields["index"] = index
        return draft
