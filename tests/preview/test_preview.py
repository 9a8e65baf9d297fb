import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from support import random_pixels, save_image

import pixfeed as pf
from pixfeed._cli.main import run

PIXELS = random_pixels(10, 16, 16, 3)
TOP = 27  # of the first tile, below the title


@pytest.fixture
def preview(tmp_path, monkeypatch, capsys):
    """Gives the report, and the sheet."""
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", PIXELS)

    def run_preview(*arguments):
        with warnings.catch_warnings(action="ignore"):
            code = run(["preview", *map(str, arguments), "--json"])
        output = capsys.readouterr()
        assert code == 0, output.err
        report = json.loads(output.out) | {"stderr": output.err}
        return report, np.asarray(Image.open(report["file"]).convert("RGB"))

    return run_preview


def tile(sheet, column, line=0, side=16):
    return sheet[TOP + line * (side + 4) :][:side, 4 + column * (side + 4) :][:, :side]


def test_the_rows_that_are_reported_are_shown(preview):
    report, sheet = preview("data.npy", "--count", 4, "--size", 16)
    for column, row in enumerate(report["rows"]):
        np.testing.assert_array_equal(tile(sheet, column), PIXELS[row])
    assert len({*report["rows"]}) == 4
    assert preview("data.npy", "--count", 4, "--seed", 1)[0]["rows"] != report["rows"]
    np.testing.assert_array_equal(
        tile(preview("data.npy", "--rows", "7,2", "--size", 16)[1], 1), PIXELS[2]
    )


@pytest.mark.parametrize(
    ("schedule", "deviation"),
    [("flow", 0.1), ("linear", np.sqrt(1 - np.prod(1 - np.linspace(1e-4, 0.02, 1000)[:101])))],
)
def test_noise_follows_the_schedule(preview, schedule, deviation):
    np.save("grey.npy", np.full((2, 32, 32, 3), 128, np.uint8))
    sheet = preview("grey.npy", "--schedule", schedule, "--size", 32)[1]
    spreads = [tile(sheet, column, side=32).std() / 127.5 for column in range(8)]
    assert spreads[0] < 0.02
    assert spreads[1] == pytest.approx(deviation, rel=0.05)
    assert spreads[-1] > 0.65


def test_levels_are_block_means(preview):
    sheet = preview("data.npy", "--show", "levels", "--rows", "3,4", "--size", 16)[1]
    for column, block in enumerate([4, 2, 1]):
        means = np.rint(PIXELS[4].reshape(16 // block, block, -1, block, 3).mean((1, 3)))
        np.testing.assert_array_equal(
            tile(sheet, column, 1), means.repeat(block, 0).repeat(block, 1)
        )


def test_buckets_are_drawn_to_one_scale_from_wide_to_tall(preview):
    colours = {(80, 20): (255, 0, 0), (40, 40): (0, 255, 0), (20, 80): (0, 0, 255)}
    for number, (size, colour) in enumerate(colours.items()):
        save_image(Path(f"photos/{number}.png"), np.full((*size, 3), colour, np.uint8))
    report, sheet = preview("photos", "--buckets", "32,4", "--size", 128)
    assert report["rows"] == [2, 1, 0]
    for colour, size in zip(colours.values(), [(128, 32), (64, 64), (32, 128)], strict=True):
        assert tuple(np.ptp(np.argwhere((sheet == colour).all(-1)), axis=0) + 1) == size


def test_a_bucket_without_a_readable_row_is_left_out(preview):
    save_image(Path("photos/0.jpg"), random_pixels(200, 200, 3))
    cut = save_image(Path("photos/1.jpg"), random_pixels(200, 800, 3))
    cut.write_bytes(cut.read_bytes()[:-1000])
    report, _ = preview("photos", "--buckets", "32,4")
    assert report["rows"] == [0]
    assert "1.jpg" in report["stderr"]


def test_a_name_may_start_with_a_tilde(preview):
    assert preview("data.npy", "--out", "~draft.png")[0]["file"] == "~draft.png"


def test_a_gif_plays_every_frame(preview):
    clips = random_pixels(2, 5, 16, 16, 1) // 128 * 255
    np.save("clips.npy", clips)
    assert preview("clips.npy", "--out", "clips.gif", "--size", 16)[0]["frames"] == 5
    with Image.open("clips.gif") as gif:
        frames = [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    np.testing.assert_array_equal([tile(frame, 1)[..., :1] for frame in frames], clips[1])


def test_a_mask_is_known_by_its_kind_whatever_its_name(preview):
    np.savez("parts.npz", image=PIXELS * 0, parts=np.full((10, 16, 16), 200, np.uint8))
    grey = preview("parts.npz")[1]
    coloured = preview("parts.npz", "--masks", "parts")[1]
    assert np.ptp(grey, axis=-1).max() == 0 < np.ptp(coloured, axis=-1).max()


@pytest.mark.parametrize("time_major", [False, True])
def test_a_recipe_shows_its_batch_after_the_transforms(preview, time_major):
    options = "--set", "frames=2", "--set", f"time_major={time_major}", "--size", 28
    report, sheet = preview("nem/flying_shapes", "--count", 3, "--position", 6, *options)
    with pytest.warns(UserWarning, match="stands in"):
        batch = pf.recipe("nem/flying_shapes", batch_size=3, frames=2).at(6)
    assert report["rows"] == batch["index"].tolist()
    noisy = batch["noisy"][2, 1] * 255
    windows = np.lib.stride_tricks.sliding_window_view(sheet[TOP + 64 :][:28, :, :1], noisy.shape)
    assert (windows == noisy).all((-1, -2, -3)).any()


@pytest.mark.parametrize("view", ["samples", "noise"])
def test_points_have_a_colour_for_each_mode(preview, view):
    report, sheet = preview("gmm", "--set", f"rows={10**12}", "--set", "modes=2", "--show", view)
    assert len(report["rows"]) == 2000
    blueness = sheet[..., 2].astype(int) - sheet[..., 0]
    assert min((blueness > 100).sum(), (blueness < -100).sum()) > 1000


def test_an_unreadable_row_is_named_and_the_others_shown(preview):
    for number in range(3):
        save_image(Path(f"photos/{number}.png"), random_pixels(1100, 40 + number, 3))
    Path("photos/1.png").write_bytes(b"")
    report, _ = preview("photos")
    assert report["rows"] == [0, 2]
    assert "1.png" in report["stderr"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data.npy --out sheet.txt", ".png, .jpg or .gif"),
        ("data.npy --out no/sheet.png", "does not exist"),
        ("data.npy --rows 10", "from 0 to 9"),
        ("data.npy --range 1", "two different numbers"),
        ("data.npy --show nois", "Did you mean 'noise'"),
        ("data.npy --show batch", "Only a recipe"),
        ("data.npy --show buckets", "--buckets"),
        ("data.npy --position 5", "does nothing"),
        ("data.npy --resize 7 --show levels", "--resize 64"),
        ("gmm --show levels", "no images"),
        ("photos --out photos/sheet.png", "inside the source"),
        ("photos/a.png --out photos/a.png", "part of the source"),
    ],
)
def test_a_fault_is_explained_and_nothing_written(preview, capsys, arguments, message):
    before = save_image(Path("photos/a.png"), PIXELS[0]).read_bytes()
    assert run(["preview", *arguments.split()]) != 0
    assert message in capsys.readouterr().err
    assert [path.read_bytes() for path in Path().rglob("*.png")] == [before]
