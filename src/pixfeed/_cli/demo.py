"""`pixfeed demo`. Heavy imports wait until it runs, so that `--help` is quick."""

import contextlib
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pixfeed._cli.protection import check_apart, expanded_path
from pixfeed._cli.source import Source
from pixfeed._cli.terminal import say
from pixfeed._dataset.dataset import table_of
from pixfeed._util.arguments import real_number
from pixfeed._util.progress import progress

if TYPE_CHECKING:
    from pixfeed._dataset.dataset import Dataset
    from pixfeed._loader.loader import Loader

_LARGEST_SIDE = 256
_VALUES_PER_BATCH = 1 << 20


def demo(
    path: Annotated[
        str | None,
        typer.Argument(help="A dataset. Without one, the demo draws its own.", show_default=False),
    ] = None,
    split: Annotated[str | None, typer.Option(help="train, valid or test.")] = None,
    axes: Annotated[str | None, typer.Option(help="An array's layout, such as NCHW.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to stream.")] = 3,
    out: Annotated[Path, typer.Option(dir_okay=False, help="A .png or .jpg.")] = Path(
        "pixfeed-demo.png"
    ),
) -> None:
    """Stream diffusion batches, and draw a few.

    \b
    Examples:
      pixfeed demo
      pixfeed demo ~/data/mnist --split train
    """
    from pixfeed._cli.drawing import draw_examples, noise_sheet
    from pixfeed._dataset.columns.latent import refuse_latents
    from pixfeed._formats.open import open as open_dataset
    from pixfeed._tools.preview import files

    real_number("--seconds", seconds)
    out = expanded_path(out)
    files.check_target(out)
    with contextlib.ExitStack() as stack:
        if path is None:
            path = stack.enter_context(tempfile.TemporaryDirectory(prefix="pixfeed-demo-"))
            draw_examples(Path(path))
        source = Source([path], split, axes=axes)
        check_apart(source, [out], replaces_within_root=True)
        data = source.open().data
        refuse_latents(table_of(data).columns, "The demo", "Look at it with `pixfeed preview`")
        say(*repr(data).split("\n"))
        loader = stack.enter_context(_diffusion_loader(open_dataset({"image": data})))
        with progress("Preparing kernels (they are compiled only once)"):
            first = next(iter(loader))
        files.save([noise_sheet(first)], out)
        images, elapsed = _stream(loader, seconds)
    say(f"{images / elapsed:,.0f} images/s, flipped, scaled and noised, over {elapsed:.1f} s")
    say(f"Wrote clean and noised samples to {out}")


def _diffusion_loader(data: "Dataset") -> "Loader":
    from pixfeed._loader.loader import Loader
    from pixfeed._transforms.diffuse import Diffuse
    from pixfeed._transforms.flip import Flip
    from pixfeed._transforms.normalize import Normalize

    height, width = data.fields["image"].shape[-3:-1]
    if None in (height, width) or max(height, width) > _LARGEST_SIDE:
        say(f"Resizing to {_LARGEST_SIDE}x{_LARGEST_SIDE}")
        data = data.resize(_LARGEST_SIDE)
    sample = data[:: -(-len(data) // 8)]["image"]
    normalize = Normalize()
    if sample.dtype.name not in ("uint8", "bool"):
        low, high = float(sample.min()), float(sample.max())
        say(f"Taking the pixels to run from {low:g} to {high:g}, as in a few rows")
        normalize = Normalize(source_range=(low, high if high > low else low + 1))
    batch_size = min(max(_VALUES_PER_BATCH // sample[0].size, 8), 256)
    transforms = [Flip(), normalize, Diffuse("cosine")]
    return Loader(data, batch_size, transforms=transforms, endless=True, rank=0, world_size=1)


def _stream(loader: "Loader", seconds: float) -> tuple[int, float]:
    images, elapsed, start = 0, 0.0, time.perf_counter()
    with progress("Streaming", seconds) as advance:
        for batch in loader:
            images += len(batch["index"])
            before, elapsed = elapsed, time.perf_counter() - start
            advance(elapsed - before)
            if elapsed > seconds:
                break
    return images, elapsed
