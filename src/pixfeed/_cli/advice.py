"""What would make a pipeline faster, going by the report of `pixfeed bench`."""

from collections import defaultdict
from collections.abc import Iterator

from pixfeed._cli.terminal import Report
from pixfeed._util.errors import in_units

_NO_WAIT = 0.05  # of the time


def advice(report: Report, prepared_bytes: int) -> Iterator[str]:
    """`prepared_bytes` is what a cache of all rows would take."""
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
