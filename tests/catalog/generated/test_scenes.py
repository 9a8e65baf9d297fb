from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats
from support import assert_same

import pixfeed as pf
from pixfeed._kernels.rng import Rng, derive_key


def shapes():
    square, triangle = np.full((7, 7), 255, np.uint8), np.zeros((7, 12), np.uint8)
    square[2:5, 2:5] = 0
    lit = [
        [5, 6],
        range(4, 8),
        range(3, 9),
        [2, 3, 4, 7, 8, 9],
        [1, 2, 3, 8, 9, 10],
        *[range(12)] * 2,
    ]
    for row, columns in enumerate(lit):
        triangle[row, list(columns)] = 255
    assert (np.count_nonzero(square), np.count_nonzero(triangle)) == (40, 48)
    return [square, triangle, triangle[::-1]]


def inked(image):
    return ndimage.find_objects((image > 0).astype(int))[0]


def path(start, speed, places, frames):
    """Step by step, turning round at the walls."""
    place, speed = Fraction(2 * start * places + 1, 2**25), Fraction(speed, 2**24)
    for _ in range(frames):
        yield int(place)
        place += speed
        while not 0 < place < places:
            place, speed = -place if place < 0 else 2 * places - place, -speed


def plain_scenes(name, split, sprites, count, objects, frames, size):
    rng = Rng(derive_key(0, f"{name}/{split}"), np.arange(count), {})
    top_speed = 3 * 2**23 if "flying" in name else 0
    chosen, starts = (
        rng.integers(len(sprites), shape=objects),
        rng.integers(2**24, shape=(objects, 2)).tolist(),
    )
    speeds = (rng.integers(2 * top_speed + 1, shape=(objects, 2)) - top_speed).tolist()
    layers = np.zeros((objects, count, frames, *size, 1), np.uint8)
    for i, k in np.ndindex(count, objects):
        sprite = sprites[chosen[i, k]][inked(sprites[chosen[i, k]])]
        places = (np.subtract(size, sprite.shape) + 1).tolist()
        axes = map(path, starts[i][k], speeds[i][k], places, [frames] * 2)
        for t, (y, x) in enumerate(zip(*axes, strict=True)):
            layers[k, i, t, y : y + sprite.shape[0], x : x + sprite.shape[1], 0] = sprite
    solid = layers >= 128
    groups = np.where(solid.sum(0) == 1, solid.argmax(0) + 1, 0).astype(np.uint8)
    return {"image": layers.max(0), "groups": groups}


@pytest.mark.parametrize("name", ["shapes", "flying-shapes"])
@pytest.mark.parametrize(
    ("objects", "frames", "size"),
    [(3, 21, (28, 28)), (5, 70, (13, 40)), (2, 9, (12, 12)), (254, 1, (99, 120))],
)
def test_shapes_against_plain_numpy(name, objects, frames, size):
    data = pf.load(name, objects=objects, frames=frames, size=size)
    assert_same(data[:8], plain_scenes(name, "train", shapes(), 8, objects, frames, size))


@pytest.mark.parametrize("name", ["multi-mnist", "flying-mnist"])
@pytest.mark.parametrize(
    ("split", "size", "side", "digits"),
    [
        ("train", (24, 24), 14, None),
        ("valid", (48, 48), 28, None),
        ("test", (64, 80), 28, 3),
        ("valid", (40, 12), 7, 1),
    ],
)
def test_digits_against_plain_numpy(mnist, name, split, size, side, digits):
    images = map(Image.fromarray, mnist.images[split][:digits])
    sprites = [np.asarray(each.resize((side, side), Image.Resampling.BOX)) for each in images]
    data = mnist.load(name, split=split, objects=3, frames=30, size=size, digits=digits)
    assert_same(data[:8], plain_scenes(name, split, sprites, 8, 3, 30, size))


@pytest.mark.parametrize("name", ["shapes", "flying-shapes"])
def test_shapes_and_their_places_are_uniform_at_any_time(name):
    images = pf.load(name, objects=1, frames=12, size=14)[:6000]["image"][:, -1]
    _, counts = np.unique(images.reshape(6000, -1).view("V196"), return_counts=True)
    assert len(counts) == 8 * 8 + 2 * 8 * 3
    counts.sort()  # a square has more places than a triangle, so each is rarer
    expected = np.repeat([2000 / 64, 2000 / 24], [64, 48])
    assert stats.chisquare(counts, expected).pvalue > 1e-3


def test_a_flying_shape_stays_whole_and_moves_at_most_two_pixels():
    clips = pf.load("flying-shapes", objects=1, frames=51)[:50]["image"][..., 0]
    boxes = [[inked(frame) for frame in clip] for clip in clips]
    for clip, own in zip(clips, boxes, strict=True):
        seen = {frame[box].tobytes() for frame, box in zip(clip, own, strict=True)}
        assert len(seen) == 1
        assert seen <= {shape.tobytes() for shape in shapes()}
    corners = [[[side.start for side in box] for box in own] for own in boxes]
    assert np.unique(np.diff(corners, axis=1)).tolist() == [-2, -1, 0, 1, 2]


def test_fewer_frames_are_the_start_of_the_same_clip():
    short, long = (pf.load("flying-shapes", frames=frames)[:9] for frames in (4, 51))
    assert_same(short, {field: values[:, :4] for field, values in long.items()})
    still, repeated = pf.load("shapes")[:9], pf.load("shapes", frames=3)[:9]
    assert_same(repeated, {field: np.stack([values] * 3, 1) for field, values in still.items()})


def test_groups_is_a_mask_that_moves_with_the_image():
    data = pf.load("flying-shapes", frames=3)
    with pf.Loader(data, 8, transforms=[pf.Flip(1), pf.Normalize(range=(0, 1))]) as loader:
        batch = next(iter(loader))
    rows = data[batch["index"]]
    np.testing.assert_array_equal(batch["groups"], rows["groups"][..., ::-1, :], strict=True)
    np.testing.assert_array_equal(batch["image"], rows["image"][..., ::-1, :] == 255)


def test_a_blank_digit_leaves_the_canvas_blank(tmp_path):
    arrays = {"x_test": np.zeros((12, 28, 28), np.uint8), "y_test": np.zeros(12, np.uint8)}
    np.savez(tmp_path / "mnist.npz", **arrays)
    batch = pf.load("flying-mnist", tmp_path, "test", download=False)[:5]
    assert not any(values.any() for values in batch.values())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"objects": 0}, ValueError, "objects must be at least 1"),
        ({"objects": 255}, ValueError, "objects must be at most 254"),
        ({"frames": 0}, ValueError, "frames must be at least 1"),
        ({"frames": None}, TypeError, "frames must be a whole number"),
        ({"size": (28, 11)}, ValueError, "size must be at least 12"),
        ({"size": (28, 28, 1)}, ValueError, r"a side or \(height, width\)"),
        ({"digits": 20}, TypeError, "has no option 'digits'"),
    ],
)
def test_senseless_options(options, error, message):
    with pytest.raises(error, match=message):
        pf.load("flying-shapes", **options)
