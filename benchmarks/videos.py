"""The videos of the workload `video`, and the marks by which their clips are recognised."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .checks import marks

WIDTH, HEIGHT, RATE = 960, 540, 24


def write_video(path: Path, scene: Image.Image, length: int, seed: int) -> None:
    """A camera pans and zooms over `scene`, and a part of that crosses the view.

    x264 keeps its defaults, as in most published files, so only the first frame is a key frame.
    """
    import av

    rng, size = np.random.default_rng(seed), np.array([WIDTH, HEIGHT])
    extents = np.linspace(*rng.uniform(0.8, 1.2, 2), length)[:, None] * size
    course = np.linspace(start := rng.uniform(0, 0.4, 2), start + 0.5 * length / 96, length)
    thing = scene.crop((0, 0, HEIGHT // 2, HEIGHT // 2)).rotate(90)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", RATE, width=WIDTH, height=HEIGHT)
        for t, (corner, extent) in enumerate(
            zip(course * (scene.size - extents), extents, strict=True)
        ):
            frame = scene.resize((WIDTH, HEIGHT), Image.BILINEAR, (*corner, *(corner + extent)))
            frame.paste(thing, (WIDTH // 4 + 3 * t, HEIGHT // 4))
            file.mux(stream.encode(av.VideoFrame.from_image(frame)))
        file.mux(stream.encode())


def window_marks(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """As `checks.marks` gives them, for the clip of this shape at each start."""
    import av

    with av.open(str(path)) as file:
        frames = [ImageOps.fit(each.to_image(), shape[1:3]) for each in file.decode(video=0)]
    found = marks(np.stack(frames) / np.float32(127.5) - 1)
    windows = found[np.arange(len(found) - shape[0] + 1)[:, None] + np.arange(shape[0])]
    return np.c_[windows[..., :-1].reshape(len(windows), -1), windows[..., -1].mean(1)]
