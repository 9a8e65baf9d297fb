import numpy as np
import pytest
from support import random_pixels, save_image

import pixfeed as pf
from pixfeed._tools.inspect import moments, reading


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(reading, "_MOST_ROWS", 7)
    monkeypatch.setattr(moments, "_BLOCK", 500)


def assert_agrees(field, values, tolerance=1e-12):
    values = values.astype(np.float64)
    for name in "mean", "std", "min", "max":
        function = getattr(np, name)
        np.testing.assert_allclose(field["channels"][name], function(values, 0), tolerance)
        np.testing.assert_allclose(field["overall"][name], function(values), tolerance)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16", "bool"])
@pytest.mark.parametrize("shape", [(30, 9, 11, 3), (10, 2, 8, 8, 1)])
def test_it_agrees_with_numpy_on_any_number_of_threads(cli, shape, dtype):
    pixels = (random_pixels(*shape) // np.arange(20, 20 + shape[-1])).astype(dtype)
    np.save("d", pixels)
    report = cli.json("stats", "d.npy", "--threads", 3)
    assert_agrees(report["fields"]["image"], pixels.reshape(-1, shape[-1]))
    assert report == cli.json("stats", "d.npy", "--threads", 1)


def test_a_large_offset_does_not_cancel_a_small_deviation(cli):
    noise = np.random.default_rng(0).normal(size=(40, 8, 8, 3))
    np.save("d", 1e9 + noise)
    std = cli.json("stats", "d.npy")["fields"]["image"]["channels"]["std"]
    np.testing.assert_allclose(std, noise.std((0, 1, 2)), 1e-6)


def test_every_pixel_counts_alike_and_the_printed_normalize_is_right(cli, tmp_path):
    images = [random_pixels(side, 12, 3) // (1 + side // 10) for side in (3, 30, 11)]
    for i, pixels in enumerate(images):
        save_image(tmp_path / f"d/{i}.png", pixels)
    assert_agrees(cli.json("stats", "d")["fields"]["image"], np.vstack(images).reshape(-1, 3))
    normalize = eval(cli("stats", "d", "--resize", 8).out.splitlines()[-1], {"pf": pf})
    scaled = pf.Loader(pf.open("d").resize(8), 3, transforms=[normalize]).at(0)["image"]
    np.testing.assert_allclose(scaled.mean((0, 1, 2)), 0, atol=1e-4)
    np.testing.assert_allclose(scaled.std((0, 1, 2)), 1, atol=1e-4)


def test_points_are_measured_by_coordinate(cli):
    fields = cli.json("stats", "gmm", "--set", "rows=50")["fields"]
    assert list(fields) == ["point"]
    assert_agrees(fields["point"], pf.load("gmm", rows=50)[:]["point"])


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_is_an_error_that_names_its_row(cli, value):
    pixels = np.zeros((20, 8, 8, 1))
    pixels[12, 1] = value
    np.save("d", pixels)
    done = cli("stats", "d.npy")
    assert (done.code, done.out) == (1, "")
    assert "row 12" in done.err


def test_latents_are_measured_as_they_are_drawn(cli, tmp_path):
    stored = np.random.default_rng(0).uniform(1, 2, (9, 2, 4, 8, 8)).astype(np.float32)
    (tmp_path / "d").mkdir()
    for i, each in enumerate(stored):
        np.save(f"d/img-mean-std-{i:08}", each.reshape(8, 8, 8))
    channels = cli.json("stats", "d")["fields"]["image"]["channels"]
    mean, deviation = stored.astype(np.float64).transpose(1, 2, 0, 3, 4).reshape(2, 4, -1)
    np.testing.assert_allclose(channels["mean"], mean.mean(1))
    np.testing.assert_allclose(channels["std"], np.sqrt(mean.var(1) + (deviation**2).mean(1)))
    assert "(8, 8, 4), a latent" in cli("info", "d").out
    assert cli.json("check", "d")["readable"]
