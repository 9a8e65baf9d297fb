"""`pixfeed bench`."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pixfeed._cli.flags import AsJson, Threads, thread_count
from pixfeed._cli.source import Source, takes_source
from pixfeed._cli.terminal import Report, aligned, counted, say, say_json
from pixfeed._util.arguments import one_of, real_number
from pixfeed._util.cores import usable_cores
from pixfeed._util.errors import in_units
from pixfeed._util.progress import progress

if TYPE_CHECKING:
    from pixfeed._dataset.table import Table
    from pixfeed._loader.loader import Loader

_NOISING = "Diffuse", "FlowMatch", "EDMNoise"
_TRANSFORMS = "Flip", "Normalize", *_NOISING
_BATCH_SIZE = 64
_LONGEST_STEP_MS = 600_000
_NO_WAIT = 0.05  # of the time


@takes_source
def bench(
    source: Source,
    batch_size: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="By default 64, or the recipe's.")
    ] = None,
    transforms: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help=f"Of {', '.join(_TRANSFORMS)}; or none. By default the first two."
        ),
    ] = None,
    cache: Annotated[bool, typer.Option("--cache", help="Fill the cache, then read it.")] = False,
    step_ms: Annotated[
        float, typer.Option(min=0, metavar="MS", help="Pause after each batch, as a model would.")
    ] = 0,
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="How long to stream.")] = 3,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Measure the rate, and find where the time goes.

    It streams shuffled batches, then times each stage on one thread and says what would help.

    \b
    Examples:
      pixfeed bench photos --resize 256
      pixfeed bench photos --resize 256 --cache --transforms Flip,Normalize,Diffuse
      pixfeed bench diffusion/cifar10 --root ~/data --step-ms 40
    """
    from pixfeed._dataset.dataset import table_of
    from pixfeed._tools.inspect.timing import measure_rate, measure_stages

    real_number("--seconds", seconds)
    real_number("--step-ms", step_ms, 0, _LONGEST_STEP_MS)
    started, threads = time.perf_counter(), thread_count(threads)
    loader, unthreaded, names = _loaders(source, batch_size, transforms, cache, threads)
    data = loader.dataset
    with progress("Preparing kernels (they are compiled only once)"):
        first = loader.at(0)
    startup = time.perf_counter() - started
    rate = measure_rate(loader, seconds, step_ms / 1000)
    single = measure_rate(unthreaded, seconds / 3)
    report: Report = {
        "samples_per_second": rate.samples / rate.seconds,
        "seconds": rate.seconds,
        "epochs": rate.samples / len(data),
        "batch_size": len(first["index"]),
        "transforms": names,
        "cached": table_of(data).cached,
        "threads": threads,
        "cores": usable_cores(),
        "busy_cores": rate.cpu_seconds / rate.seconds,
        "step_ms": step_ms,
        "waited": rate.waited / rate.seconds,
        "startup_seconds": startup,
        "one_thread_samples_per_second": single.samples / single.seconds,
        "stages": measure_stages(unthreaded, seconds / 3),
    }
    row_size = sum(getattr(each, "nbytes", 0) for each in data[int(first["index"][0])].values())
    report["advice"] = list(advice(report, len(data) * row_size))
    if as_json:
        say_json(report)
    else:
        say(*_lines(report))


def _loaders(
    source: Source, batch_size: int | None, transforms: str | None, cache: bool, threads: int
) -> tuple["Loader", "Loader", list[str] | None]:
    """The loader, a copy without threads, and their transforms' names (None for a recipe)."""
    import pixfeed
    from pixfeed._dataset.dataset import table_of
    from pixfeed._tools.inspect.reading import main_field

    if source.function == "recipe":
        if transforms is not None:
            raise ValueError("A recipe has its own transforms. Leave --transforms out.")
        source = source.with_settings(batch_size=batch_size, cache=cache or None)
        first, second = (source.with_settings(threads=n).open().loader for n in (threads, 0))
        assert first is not None
        assert second is not None
        second.epoch = 1  # in another order, as below
        if cache:
            first.dataset.cache(fill="threads")
        return first, second, None
    data = source.open().data
    data = data.cache(fill="threads") if cache else data
    table = table_of(data)
    names = _usual_transforms(table) if transforms is None else _chosen_transforms(transforms)
    if any(column.spec.uncropped for column in table.columns.values()):  # --crop random
        names.insert(0, "RandomCrop")
    options: dict[str, Any] = {"endless": True, "rank": 0, "world_size": 1}
    options["transforms"] = [
        getattr(pixfeed, name)(**({"field": main_field(table)} if name in _NOISING else {}))
        for name in names
    ]
    size = batch_size or _BATCH_SIZE
    loader = pixfeed.Loader(data, size, threads=threads, **options)
    # Another order, since the rows that were just read are in the system's cache.
    return loader, pixfeed.Loader(data, size, threads=0, seed=1, **options), names


def _usual_transforms(table: "Table") -> list[str]:
    from pixfeed._transforms.spec import Kind

    dtypes = {it.spec.dtype.name for it in table.columns.values() if it.spec.kind == Kind.IMAGE}
    return ["Flip"] * bool(dtypes) + ["Normalize"] * (bool(dtypes) and dtypes <= {"uint8", "bool"})


def _chosen_transforms(text: str) -> list[str]:
    spellings = {name.lower(): name for name in _TRANSFORMS}
    words = [word.strip() for word in text.split(",") if word.strip().lower() not in ("", "none")]
    return [one_of("--transforms", spellings.get(it.lower(), it), _TRANSFORMS) for it in words]


def advice(report: Report, prepared_bytes: int) -> Iterator[str]:
    """What would be faster. `prepared_bytes` is what a cache of all rows would take."""
    share = defaultdict(float, report["stages"])
    threads, cores, busy = report["threads"], report["cores"], report["busy_cores"]
    if report["step_ms"] and report["waited"] < _NO_WAIT:
        yield "The loader keeps up with such steps. A faster one would not speed up training."
        return
    if (fixed := share["decode"] + share["resize"]) > 0.4 and not report["cached"]:
        yield (
            f"Decoding and resizing are {fixed:.0%} of the work. data.cache() does them only once, "
            f"for about {in_units(prepared_bytes)} of disk: try --cache."
        )
    is_idle = busy < 0.6 * min(threads, cores) and not report["step_ms"]
    if share["read"] > 0.5 and is_idle:
        yield (
            f"Threads mostly wait for storage. Try --threads {4 * threads}, or keep the data on "
            "a local disk, as --cache does."
        )
    elif is_idle and threads > 1:
        yield (
            f"The threads kept only {busy:.1f} cores busy. Other programs may be using the "
            "machine; if not, a larger --batch-size makes threads wait less for each other."
        )
    elif share["read"] > 0.5 and not report["cached"]:
        yield (
            f"Reading and unpacking are {share['read']:.0%} of the work. If the source is "
            "compressed or in many small files, try --cache."
        )
    if share["other"] > 0.25:
        yield (
            f"{share['other']:.0%} of the time is bookkeeping, which costs the same for a batch "
            f"of any size. Try --batch-size {4 * report['batch_size']}."
        )
    elif share["transform"] > 0.7:
        yield (
            "Nearly all the work is in making the batch itself. If that is still too slow, "
            "deliver bytes (--transforms Flip), and scale and noise them on the accelerator."
        )
    if threads < cores and busy > 0.8 * threads:
        yield f"All threads were busy, and there are {cores} cores. Try --threads {cores}."


def _lines(report: Report) -> Iterator[str]:
    names = report["transforms"]
    transforms = "the recipe's transforms" if names is None else ", ".join(names) or "no transform"
    yield f"{report['samples_per_second']:,.0f} samples/s"
    yield f"  batches of {report['batch_size']}, {transforms}" + ", cached" * report["cached"]
    yield (
        f"  {counted(report['threads'], 'thread')} kept {report['busy_cores']:.1f} of "
        f"{counted(report['cores'], 'core')} busy for {report['seconds']:.1f} s, after "
        f"{report['startup_seconds']:.1f} s to the first batch"
    )
    if report["step_ms"]:
        yield f"  steps of {report['step_ms']:g} ms waited for {report['waited']:.1%} of the time"
    if report["epochs"] > 1 and "generate" not in report["stages"]:
        yield (
            f"  That was {report['epochs']:,.1f} epochs, so files were read from memory. "
            "A disk may be slower."
        )
    single = report["one_thread_samples_per_second"]
    yield from ("", f"On one thread, {single:,.0f} samples/s:")
    stages = report["stages"].items()
    cells = [(name, f"{share:.0%}", f"{share * 1e6 / single:,.2f} us") for name, share in stages]
    yield from aligned(cells, " >>", indent=2)
    if report["advice"]:
        yield from ("", *report["advice"])
