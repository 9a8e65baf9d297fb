"""Makes the batches of steps: rows, columns, transforms, framework."""

import functools
import itertools

from pixfeed._dataset.columns.column import Column, Rows
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._loader.plans.lots import Lots
from pixfeed._loader.plans.steps import Samples, Step, Stepper
from pixfeed._loader.substitution import Faults, Substitutes
from pixfeed._transforms.base import Batch
from pixfeed._transforms.chain import Chain
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.frameworks.handoff import Handoff
from pixfeed._transforms.pending import Pending
from pixfeed._util.buffers import Allocate
from pixfeed._util.errors import BadRowError

Made = tuple[Batch, Faults]


class Assembler:
    """Any number of threads may use it at once."""

    def __init__(
        self, data: Dataset, chain: Chain, handoff: Handoff, substitutes: Substitutes | None
    ) -> None:
        self._data = data
        self._chain = chain
        self._handoff = handoff
        self._substitutes = substitutes
        self._kinds = {name: column.kind for name, column in table_of(data).columns.items()}
        self._kinds |= {"index": "plain", "padding": "plain"}
        self.can_bundle = chain.keeps_samples_apart and substitutes is None

    def make(self, stepper: Stepper, allocate: Allocate, steps: list[Step]) -> list[Made]:
        """Several steps must be alike, and are for an assembler that `can_bundle`."""
        try:
            if len(steps) > 1:
                return self._bundle(stepper, allocate, steps)
            batch, faults = self._make(stepper, allocate, steps[0].lod, stepper.samples(steps[0]))
            return [(self._handoff(batch), faults)]
        except StopIteration as error:  # it would pass for the end of the epoch
            raise RuntimeError("A transform raised StopIteration.") from error
        except Exception as error:
            start = steps[0].start
            error.add_note(f"In the batch at position {start}: see loader.at({start}).")
            if isinstance(error, BadRowError):
                error.add_note('To train on past bad rows, give the Loader on_error="substitute".')
            raise

    def release(self, made: Made) -> Batch:
        """The batch, once its bad rows are reported. For the thread that consumes it."""
        batch, faults = made
        if self._substitutes and faults:
            self._substitutes.report(faults)
        return batch

    def _bundle(self, stepper: Stepper, allocate: Allocate, steps: list[Step]) -> list[Made]:
        whole, _ = self._make(stepper, allocate, steps[0].lod, stepper.samples(*steps))
        ends = itertools.accumulate((step.size * len(stepper.ranks) for step in steps), initial=0)
        parts = itertools.starmap(slice, itertools.pairwise(ends))
        cut = [(name, values) for name, values in whole.items() if type(values) is not float]  # lod
        return [(self._handoff(whole | {n: v[part] for n, v in cut}), {}) for part in parts]

    def _make(
        self, stepper: Stepper, allocate: Allocate, lod: float | None, samples: Samples
    ) -> Made:
        levels, lod = stepper.levels, lod or 0.0
        if stepper.lots:
            read = functools.partial(self._read_lot, stepper.lots, allocate)
        else:
            columns = levels.columns(lod) if levels else table_of(self._data).uniform_columns
            read = functools.partial(self._read, columns, allocate)
        draft, faults = (
            self._substitutes.read(samples.rows, read)
            if self._substitutes
            else (read(samples.rows), {})
        )
        draft.fields["padding"] = samples.padding
        if levels:
            zoom = 2 ** int(lod) if levels.plan.full_size else 1
            for name in draft.pixel_fields():
                fade = lod % 1 if self._kinds[name] == "picture" else 0.0
                draft.fields[name] = draft.fields[name]._replace(fade=fade, zoom=zoom)
            draft.fields["lod"] = lod
        return self._chain(draft, samples.positions), faults

    def _read_lot(self, lots: Lots, allocate: Allocate, index: Rows) -> Draft:
        return self._read(lots.columns_like(int(index[0])), allocate, index)

    def _read(self, columns: dict[str, Column], allocate: Allocate, index: Rows) -> Draft:
        rows = table_of(self._data).selection(index)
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
