import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from recipes.oracles import central_square, copy, divided, photos, plain
from support import assert_same, random_pixels, save_image

import pixfeed as pf

LABELS = [3, 0, 1, 3, 2, 0]


def write_zip(path, pattern, save, rows, labels=LABELS):
    names = [f"00000/{pattern.format(number)}" for number in range(len(rows))]
    with zipfile.ZipFile(path, "w") as archive:
        for name, row in zip(names, rows, strict=True):
            save(content := io.BytesIO(), row)
            archive.writestr(name, content.getvalue())
        pairs = labels and list(zip(names, labels, strict=True))
        archive.writestr("dataset.json", json.dumps({"labels": pairs}))
    return path


def write_images(path, images, labels=LABELS):
    return write_zip(path, "img{:08}.png", lambda file, it: it.save(file, "png"), images, labels)


def write_latents(path, moments):
    return write_zip(path, "img-mean-std-{:08}.npy", np.save, moments)


@pytest.fixture
def images(real):
    return [central_square(plain(path), 32) for path in photos(real, 2)]


@pytest.mark.parametrize("options", [{}, {"cache": True}, {"limit": 4}, {"size": 32}])
def test_xflip_appends_the_mirrors(tmp_path, images, options):
    loader = pf.recipe(
        "edm/custom", write_images(tmp_path / "a.zip", images), xflip=True, **options
    )
    count = options.get("limit", 6)
    floats = np.stack([divided(image) for image in images[:count]])
    floats = np.concatenate([floats, floats[..., ::-1]])
    vectors = np.eye(4, dtype=np.float32)[LABELS[:count] * 2]
    batch = loader.next_batch(2 * count)
    assert sorted(batch["index"]) == list(range(2 * count))
    np.testing.assert_array_equal(batch["image"], floats[batch["index"]], strict=True)
    np.testing.assert_array_equal(batch["label"], vectors[batch["index"]], strict=True)
    assert loader.dataset.names[count + 1] == "00000/img00000001.png"


def test_without_xflip_nothing_is_mirrored(tmp_path, images):
    root = write_images(tmp_path / "a.zip", images)
    batch = pf.recipe("edm/custom", root, cond=False).at(0)
    np.testing.assert_array_equal(batch["image"], [divided(images[i]) for i in batch["index"]])
    assert (batch["label"].shape, batch["label"].dtype) == ((64, 0), np.float32)
    doubled = pf.recipe("edm/custom", root, cond=False, xflip=True, limit=3)
    assert doubled.dataset.fingerprint != pf.recipe("edm/custom", root).dataset.fingerprint


def test_photos_need_no_conversion(real, tmp_path):
    paths = [copy(p, tmp_path / f"{i:02}{p.suffix}") for i, p in enumerate(photos(real))]
    batch = pf.recipe("edm/custom", tmp_path, size=64, shuffle=False, batch_size=12).at(0)
    np.testing.assert_array_equal(
        batch["image"], [divided(central_square(plain(path), 64)) for path in paths]
    )
    stretched = pf.recipe("edm/custom", tmp_path, size=16, crop="stretch").dataset[1]["image"]
    np.testing.assert_array_equal(stretched, plain(paths[1]).resize((16, 16), Image.LANCZOS))
    with pytest.raises(pf.DataError, match="differ in size.*size=64"):
        pf.recipe("edm/custom", tmp_path)
    with pytest.raises(pf.DataError, match="has no labels.*cond=False"):
        pf.recipe("edm/custom", tmp_path, size=8, cond=True)
    with pytest.raises(ValueError, match="crop= needs size="):
        pf.recipe("edm/custom", tmp_path, crop="adm")


def test_grey_images_keep_one_channel_on_request(tmp_path):
    pixels = random_pixels(8, 8, 1)
    save_image(tmp_path / "0.png", pixels)
    batch = pf.recipe("edm/custom", tmp_path, mode="L").at(0)
    np.testing.assert_array_equal(batch["image"][0], divided(pixels), strict=True)


@pytest.mark.parametrize("channels_first", [True, False])
def test_latents_are_drawn_and_scaled_as_in_edm2(tmp_path, images, channels_first):
    planes = np.stack([divided(image) for image in images])[:, [0, 1, 2, 0]]
    mean, std = 7 * planes, np.abs(planes[:, ::-1]) / 10
    root = write_latents(tmp_path / "a.zip", np.concatenate([mean, std], axis=1))
    unit = write_latents(tmp_path / "b.zip", np.concatenate([0 * mean, 0 * std + 1], axis=1))
    batch = pf.recipe("edm2/latents", root, size=256, channels_first=channels_first).at(0)
    noise = pf.recipe("edm2/latents", unit, transforms=[]).at(0)["image"]  # the same draws
    assert 0.99 < noise.std() < 1.01

    scale = np.float32(0.5) / np.float32([4.17, 4.62, 3.71, 3.28])
    bias = np.float32(0) - np.float32([5.81, 3.25, 0.12, -2.15]) * scale
    rows = batch.pop("index")
    floats = (mean[rows] + noise * std[rows]) * scale[:, None, None] + bias[:, None, None]
    expected = {
        "image": floats if channels_first else floats.transpose(0, 2, 3, 1),
        "label": np.eye(4, dtype=np.float32)[LABELS][rows],
        "padding": np.zeros(64, bool),
    }
    assert_same(batch, expected)


def test_each_recipe_refuses_the_others_files(tmp_path, images):
    latents = write_latents(tmp_path / "a.zip", np.ones((6, 8, 4, 4), np.float32))
    with pytest.raises(pf.DataError, match="made of 32x32 images"):
        pf.recipe("edm2/latents", latents, size=512)
    with pytest.raises(pf.DataError, match='use "edm2/latents"'):
        pf.recipe("edm/custom", latents)
    with pytest.raises(pf.DataError, match='use "edm/custom"'):
        pf.recipe("edm2/latents", write_images(tmp_path / "b.zip", images))
