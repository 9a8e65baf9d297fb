"""Makes the batch of one step: rows, columns, transforms, framework."""

from pixfeed._buffers import Allocate
from pixfeed._dataset import Dataset
from pixfeed._frameworks.handoff import Handoff
from pixfeed._plans.steps import Samples
from pixfeed._transforms.base import Batch
from pixfeed._transforms.chain import Chain
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.pending import Pending


class Assembler:
    """Holds no state, so any number of threads may use it."""

    def __init__(self, data: Dataset, chain: Chain, handoff: Handoff) -> None:
        for name in {"index", "padding"} & set(data._columns):
            raise ValueError(
                f"The dataset has a field {name!r}, but a batch needs that name. Leave the field "
                "out with fields= in pf.open."
            )
        self._data = data
        self._chain = chain
        self._handoff = handoff
        self._kinds = {name: column.kind for name, column in data._columns.items()}

    def batch(self, samples: Samples, allocate: Allocate) -> Batch:
        draft = self._read(samples, allocate)
        return self._handoff(self._chain(draft, samples.positions))

    def _read(self, samples: Samples, allocate: Allocate) -> Draft:
        rows = self._data._selection(samples.rows)
        draft = Draft(len(rows), self._kinds, allocate)
        for name, column in self._data._sized_columns.items():
            if column.kind != "plain" and (whole := column.in_memory(rows)) is not None:
                draft.fields[name] = Pending(whole, rows)
                continue
            values = allocate((len(rows), *column.field.shape), column.field.dtype)
            column.read_into(rows, values)
            if column.kind != "plain":
                draft.fields[name] = Pending(values)
            else:
                draft.fields[name] = values.tolist() if values.dtype.hasobject else values
        draft.fields.update(index=samples.rows, padding=samples.padding)
        return draft
