"""`pixfeed demo`."""

import contextlib
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pixfeed._cli.protection import check_apart, expanded_path
from pixfeed._cli.source import Source
from pixfeed._cli.terminal import say
from pixfeed._util.arguments import real_number
from pixfeed._util.progress import progress

if TYPE_CHECKING:
    from PIL import Image

    from pixfeed._dataset.dataset import Dataset
    from pixfeed._loader.loader import Loader

_LARGEST_SIDE = 256
_VALUES_PER_BATCH = 1 << 20
_SHAPES = {"disc": 48, "square": 4, "triangle": 3}  # by their corners
_ROWS_PER_SHAPE = 100
_CELL, _COLUMNS = 96, 10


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
    from pixfeed._formats.open import open as open_dataset
    from pixfeed._tools.inspect.timing import measure_rate
    from pixfeed._tools.preview.views import check_target, save

    real_number("--seconds", seconds)
    out = expanded_path(out)
    check_target(out)
    with contextlib.ExitStack() as stack:
        if path is None:
            path = stack.enter_context(tempfile.TemporaryDirectory(prefix="pixfeed-demo-"))
            _draw_examples(Path(path))
        source = Source([path], split, axes=axes)
        check_apart(source, [out], replaces_within_root=True)
        opened = source.open()
        opened.table.refuse_latents("The demo", "Look at it with `pixfeed preview`")
        say(*repr(opened.data).split("\n"))
        loader = _diffusion_loader(open_dataset({"image": opened.data}, fields=["image"]))
        with progress("Preparing kernels (they are compiled only once)"):
            first = loader.at(0)
        save([_noise_sheet(first)], out)
        images, elapsed, *_ = measure_rate(loader, seconds)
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


def _draw_examples(folder: Path) -> None:
    """Fills class folders with coloured shapes of 32x32 pixels."""
    import numpy as np
    from PIL import Image, ImageDraw

    rng = np.random.default_rng(0)
    for name, corners in _SHAPES.items():
        (folder / name).mkdir()
        for number in range(_ROWS_PER_SHAPE):
            background, hue = rng.integers(10, 70, 3).tolist(), rng.integers(360)
            canvas = Image.new("RGB", (128, 128), tuple(background))
            circle = (*rng.uniform(48, 80, 2), rng.uniform(30, 46))
            ImageDraw.Draw(canvas).regular_polygon(
                circle, corners, rng.uniform(0, 360), f"hsv({hue},70%,100%)"
            )
            canvas.reduce(4).save(folder / name / f"{number:03}.png")


def _noise_sheet(batch: dict[str, Any]) -> "Image.Image":
    """Clean samples above their noised versions, from little noise to much."""
    import numpy as np

    from pixfeed._tools.preview.picture import picture

    by_time = np.argsort(batch["t"])
    chosen = by_time[np.linspace(0, len(by_time) - 1, min(_COLUMNS, len(by_time))).astype(int)]
    shown = {name: batch[name][chosen] for name in ("image", "noisy", "t")}
    if shown["image"].ndim == 5:  # of a clip, the first frame
        shown |= {name: shown[name][:, 0] for name in ("image", "noisy")}
    return picture(shown, axes="NHWC", range=(-1, 1), columns=_COLUMNS, size=_CELL)
