"""Images' sizes, as `info` and `check` report them. Text has the width first."""

from collections import Counter

from pixfeed._cli.terminal import Report

_LISTED = 5


def size_report(counts: Counter[tuple[int, int]]) -> list[Report]:
    return [{"height": h, "width": w, "rows": rows} for (h, w), rows in counts.most_common()]


def size_text(size: Report) -> str:
    return f"{size['width']}x{size['height']}"


def size_lines(sizes: list[Report]) -> list[str]:
    if len(sizes) == 1:
        return [f"all {size_text(sizes[0])}"]
    widths, heights = ([size[side] for size in sizes] for side in ("width", "height"))
    commonest = ", ".join(f"{size_text(size)} ({size['rows']:,})" for size in sizes[:_LISTED])
    return [
        f"{len(sizes):,} sizes, {min(widths)} to {max(widths)} wide and {min(heights)} to "
        f"{max(heights)} high",
        commonest + ", ..." * (len(sizes) > _LISTED),
    ]
