"""`pixfeed stats`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pixfeed._cli.flags import AsJson, Threads, thread_count
from pixfeed._cli.source import Source, takes_source
from pixfeed._cli.terminal import Report, aligned, counted, say, say_json

if TYPE_CHECKING:
    from pixfeed._tools.inspect.moments import Moments

_COLUMNS = "mean", "std", "min", "max"
_LISTED_CHANNELS = 32


@takes_source
def stats(source: Source, threads: Threads = None, as_json: AsJson = False) -> None:
    """Measure the mean and the deviation.

    One stable pass covers every pixel of every image field, per channel and overall. Values
    are in the data's own unit, which pf.Normalize takes. --fields chooses others, such as points.

    \b
    Examples:
      pixfeed stats cifar10
      pixfeed stats photos --resize 256 --json
    """
    from pixfeed._tools.inspect.moments import measurable_fields, measure

    table = source.open().table
    if not (names := measurable_fields(table)):
        raise ValueError(f"{table.origin.source} has no numbers to measure. Check --fields.")
    fields = {
        name: {
            "kind": table.columns[name].spec.kind,
            "dtype": str(table.fields[name].dtype),
            "values_per_channel": moments.size,
            "channels": _numbers(moments),
            "overall": {key: its[0] for key, its in _numbers(moments.overall()).items()},
        }
        for name, moments in measure(table, names, thread_count(threads)).items()
    }
    if as_json:
        say_json({"rows": len(table), "fields": fields})
    else:
        for number, (name, field) in enumerate(fields.items()):
            say(*[""] * (number > 0), f"{name}, over {counted(len(table), 'row')}", *_lines(field))


def _numbers(moments: "Moments") -> dict[str, list[float]]:
    arrays = moments.mean, moments.std, moments.low, moments.high
    return {key: array.tolist() for key, array in zip(_COLUMNS, arrays, strict=True)}


def _lines(field: Report) -> Iterator[str]:
    channels, overall = field["channels"], field["overall"]
    count = len(channels["mean"])
    listed = range(count if 1 < count <= _LISTED_CHANNELS else 0)
    rows = [(f"channel {i}", *(f"{channels[key][i]:.6g}" for key in _COLUMNS)) for i in listed]
    rows.append(("overall", *(f"{overall[key]:.6g}" for key in _COLUMNS)))
    yield from aligned([("", *_COLUMNS), *rows], " >>>>", indent=2)
    if count > _LISTED_CHANNELS:
        yield f"  --json has each of the {count:,} channels."
    if field["kind"] != "picture" or count > _LISTED_CHANNELS:
        return
    mean, std = channels["mean"], channels["std"]
    is_bytes = field["dtype"] == "uint8"
    if is_bytes:
        yield f"  In 0..1: mean {_spelled(mean, 255)}, std {_spelled(std, 255)}"
        centred, spread = overall["mean"] / 127.5 - 1, overall["std"] / 127.5
        yield f"  In -1..1, overall: mean {centred:.5g}, std {spread:.5g}"
    if min(std) > is_bytes:  # Normalize refuses less
        yield f"  pf.Normalize(mean={_spelled(mean)}, std={_spelled(std)})"


def _spelled(values: list[float], unit: float = 1) -> str:
    text = ", ".join(f"{value / unit:.6g}" for value in values)
    return text if len(values) == 1 else f"({text})"
