"""Each example trains briefly, and must then beat what needs no training."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import random_pixels, save_image

import pixfeed as pf

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments):
        names = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        result = names["main"]([*map(str, arguments), "--out", str(tmp_path / "out.png")])
        assert len(np.unique(Image.open(tmp_path / "out.png"))) > 20
        return result

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # other tests run beside these, and torch's threads spin
    yield run
    torch.set_num_threads(threads)


def error(a, b):
    return np.mean((np.asarray(a) - np.asarray(b)) ** 2)


def test_the_ddpm_denoises_unseen_images(run):
    model = run("ddpm", "--steps", 120, "--size", 12)
    unseen = pf.load("shapes", split="test", size=12, objects=1)
    image = pf.Loader(unseen, 64, transforms=[pf.Normalize()], to="torch").at(0)["image"]
    t, level = torch.full([64], 500), pf.Schedule("cosine").alphas_cumprod[500]
    noisy = level**0.5 * image + (1 - level) ** 0.5 * torch.randn_like(image)
    with torch.no_grad():
        denoised = level**0.5 * noisy - (1 - level) ** 0.5 * model(noisy, t)
    assert error(denoised, image) < 0.5 * error(level**0.5 * noisy, image)


def test_the_gan_learns_where_its_images_are_bright(run, tmp_path):
    images = np.random.default_rng(0).integers(0, 80, (200, 8, 8, 1), np.uint8)
    images[:, :3] += 170  # an edge that only the last level can draw
    np.save(tmp_path / "band.npy", images)
    generator = run("progressive_gan", tmp_path / "band.npy", "--size", 8, "--images", 8000)
    drawn = generator(torch.randn(64, 32), 0).mean(0)[0]
    wanted = images.mean(0)[..., 0] / 127.5 - 1
    assert error(drawn, wanted) < 0.1 * wanted.var()


@pytest.mark.parametrize(
    ("name", "arguments"), [("vae", ["--steps", 200]), ("wae", ["--epochs", 1, "--size", 12])]
)
def test_an_autoencoder_rebuilds_unseen_images(run, name, arguments):
    sheet = run(name, *arguments)
    unseen = np.asarray(sheet["held out"])
    assert error(sheet["reconstructed"], unseen) < 0.5 * error(unseen.mean(0), unseen)


def test_the_predictor_beats_repeating_the_last_frame(run):
    model = run("next_frame", "--steps", 120)
    unseen, scale = pf.load("flying-shapes", split="test"), pf.Normalize(range=(0, 1))
    clip = pf.Loader(unseen, 64, transforms=[scale], to="torch").at(0)["image"]
    with torch.no_grad():
        predicted = model(clip[:, :3]).sigmoid()
    assert error(predicted, clip[:, 3]) < 0.6 * error(clip[:, 2], clip[:, 3])


def test_the_flow_model_learns_to_use_the_captions(run, tmp_path):
    torch.manual_seed(0)
    vae = runpy.run_path(str(EXAMPLES / "latent_flow.py"))["small_vae"]()
    with torch.no_grad():  # untrained, it has faint means that its deviations would drown
        vae.quant_conv.weight[:4] *= 10
        vae.quant_conv.bias[4:] = -6
    vae.save_pretrained(tmp_path / "vae")
    model, loader = run("latent_flow", "--vae", tmp_path / "vae", "--steps", 150)
    right, wrong, shapes = 0, 0, set()
    with torch.no_grad():
        for batch in itertools.islice(loader, 12):
            right += model.loss(batch)
            wrong += model.loss(batch | {"caption": batch["caption"][::-1]})
            shapes.add(tuple(batch["noisy"].shape[1:]))
    assert right < 0.99 * wrong
    assert shapes == {(4, 6, 10), (4, 8, 8), (4, 10, 6)}


def test_the_video_model_denoises_clips_of_unseen_videos(run):
    model, batch = run("video_flow", "--steps", 150, "--videos", 60)
    clean, t = batch["image"], batch["t"]
    with torch.no_grad():
        denoised = batch["noisy"] - t[:, None, None, None, None] * model(batch["noisy"], t)
    assert clean.shape[1:] == (3, 5, 28, 28)
    assert error(denoised, clean) < 0.5 * error(clean.mean(0), clean)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ddpm", ["--steps", 2, "--size", 4]),
        ("latent_flow", ["--steps", 2, "--vae-steps", 2, "--size", 16]),
        ("next_frame", ["--steps", 2]),
        ("wae", ["--epochs", 1, "--size", 4]),
    ],
)
def test_a_folder_of_mixed_images_is_taken(run, tmp_path, cache_folder, name, arguments):
    for row in range(36):  # six captioned clips
        path = tmp_path / "data" / "train" / f"clip{row // 6}" / f"{row}.png"
        save_image(path, random_pixels(20, 20 + row // 12 * 20, 3, seed=row))
        path.with_suffix(".txt").write_text(f"frame {row}\n画")
    run(name, tmp_path / "data", "--split", "train", *arguments)
    assert list(cache_folder.glob("rows/*"))  # generated shapes are not cached
