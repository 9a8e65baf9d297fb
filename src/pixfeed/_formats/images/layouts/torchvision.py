"""torchvision's ImageFolder: the top folders are the classes, ranked as text, so 10 precedes 2."""

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.table import Table
from pixfeed._util.errors import DataError, Message, warn

NAME = "torchvision"


def with_classes(table: Table) -> Table:
    """Labels the rows of the plain layout, and puts them in ImageFolder's order."""
    if table.origin.layout != "plain":
        problem = f"{table.origin.source} is {table.origin.format}, and so has no class folders."
        raise DataError(Message(problem, "Open it with pf.open, and without {layout}."))
    paths = table.names.read(table.selection.all_rows()).tolist()
    keys = [(path.partition("/")[0], *path.rpartition("/")[::2]) for path in paths]
    for _, _, loose in (key for key in keys if not key[1]):
        raise DataError(
            f"{loose} lies directly in {table.origin.source}, but ImageFolder takes only images in "
            "class folders. Move it into one, or give the folder above."
        )
    ranks = {name: rank for rank, name in enumerate(sorted({key[0] for key in keys}))}
    if len(ranks) == 1 and len({key[1] for key in keys}) > 1:
        warn(
            f"{table.origin.source} has the one class {keys[0][0]!r}, since only its top folders "
            "count. If the classes lie within that folder, open it instead."
        )
    labels = ArrayColumn(np.array([ranks[key[0]] for key in keys], np.int64))
    reason = Message("The top folders are the classes, in the order of their names as text.")
    return table.replace(
        columns=table.columns | {"label": labels},
        classes=list(ranks),
        origin=table.origin._replace(layout=NAME, decisions=(reason,)),
    ).select(sorted(range(len(keys)), key=keys.__getitem__))
