import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support import random_pixels, run_python, save_image


def pixfeed(*arguments, cwd):
    command = [sys.executable, "-m", "pixfeed", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=300)


def demo(*arguments, cwd):
    done = pixfeed("demo", *arguments, "--seconds", 0.1, cwd=cwd)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"[1-9][\d,]* images/s", done.stdout)
    return done.stdout, np.asarray(Image.open(cwd / "pixfeed-demo.png")).astype(float)


def test_the_demo_draws_its_own_images_and_noises_them(tmp_path):
    output, sheet = demo(cwd=tmp_path)
    assert "3 classes" in output
    change = abs(sheet[4:100, -1000:] - sheet[104:200, -1000:])
    assert change[:, :96].mean() < 15 < 40 < change[:, -100:].mean()
    assert [path.name for path in tmp_path.iterdir()] == ["pixfeed-demo.png"]


def test_the_demo_on_mnist(real, tmp_path):
    assert "10,000 rows" in demo(real / "mnist", cwd=tmp_path)[0]


def test_the_demo_resizes_images_of_mixed_sizes(tmp_path):
    for side in 20, 30:
        save_image(tmp_path / "data" / f"{side}.png", random_pixels(side, 25, 3))
    assert "Resizing" in demo("data", cwd=tmp_path)[0]


def test_the_demo_on_clips_of_floats(tmp_path):
    np.save(tmp_path / "clips.npy", random_pixels(5, 2, 8, 8, 1) / 255)
    assert "run from 0 to 1" in demo("clips.npy", cwd=tmp_path)[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing does not exist"),
        (["empty"], "empty is empty"),
        (["cut.npy"], "cut.npy is cut off"),
        (["notes"], "notes holds nothing that pixfeed can read"),
        (["sets"], "has the splits 'test', 'train'. Choose one with --split."),
        (["cube.npy"], '--axes "NCHW"'),
        (["cube.npy", "--axes", "NHW"], "one letter for each axis"),
        (["--out", "no/folder.png"], "does not exist"),
        (["--seconds", "-1"], "--seconds"),
    ],
)
def test_a_fault_gets_one_message_and_no_traceback(arguments, message, tmp_path):
    for folder in "empty", "sets":
        (tmp_path / folder).mkdir()
    for name in "sets/train", "sets/test", "cube":
        np.save(tmp_path / name, random_pixels(4, 3, 3, 3))
    np.save(tmp_path / "cut", random_pixels(4, 8, 8))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-1])
    (tmp_path / "notes").write_text("Not a dataset.")
    done = pixfeed("demo", *arguments, cwd=tmp_path)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_demo_never_writes_over_its_source(cli, tmp_path):
    image = save_image(tmp_path / "data/a.png", random_pixels(8, 8, 3))
    before = image.read_bytes()
    for source in "data", image:
        done = cli("demo", source, "--out", image, "--seconds", 0)
        assert (done.code, image.read_bytes()) == (2, before)
        assert "the source" in done.err


@pytest.mark.parametrize("line", ["demo d", "preview d --show levels"])
def test_what_works_on_pixels_refuses_latents(cli, tmp_path, line):
    (tmp_path / "d").mkdir()
    for row in range(3):
        np.save(f"d/img-mean-std-{row:08}.npy", np.ones((8, 8, 8), np.float32))
    assert "is a latent" in cli(*line.split()).err


def test_importing_and_help_load_nothing_heavy():
    code = """
        import sys, pixfeed, pixfeed._cli.main
        print(*{"numpy", "numba", "PIL"} & set(sys.modules))
    """
    assert run_python(code) == "\n"
