"""The glue on the recipes' pages, called as the originals call what it replaces."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from published import write_idx
from support import random_pixels, save_image

import pixfeed as pf

PAGES = Path(__file__).parents[2] / "docs/reference/recipes"


def glue(page, name):
    """The class or function of that name, without the lines of its block that use it."""
    blocks = re.findall(r"```python\n(.*?)```", (PAGES / page).read_text(), re.DOTALL)
    [block] = (each for each in blocks if re.search(rf"^(class|def) {name}\b", each, re.MULTILINE))
    names = {"np": np, "pf": pf}
    exec(re.sub(r"^\w[\w, ]* = .*", "", block, flags=re.MULTILINE), names)
    return names[name]


def test_progan(tmp_path):
    images, labels = random_pixels(10, 3, 8, 8), np.eye(10, dtype=np.float32)
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file.update({f"data{8 // n}x{8 // n}": images[:, :, ::n, ::n] for n in (1, 2, 4, 8)})
    np.save(tmp_path / "set-labels.npy", labels)
    data = glue("progan.md", "Dataset")(tmp_path / "set.h5", max_images=6, max_labels="all")
    assert (data.shape, data.dtype, data.get_dynamic_range()) == ((6, 3, 8, 8), np.uint8, [0, 255])
    np.testing.assert_array_equal(data.labels, labels[:6])
    grid, its = data.get_random_minibatch(np.prod([3, 5]), labels=True)
    np.testing.assert_array_equal(grid, images[its.argmax(1)])
    small, its = data.get_random_minibatch(
        4, lod=np.float64(1), shrink_based_on_lod=True, labels=True
    )
    np.testing.assert_array_equal(small, images[its.argmax(1), :, ::2, ::2])
    assert data.get_random_minibatch(500, lod=1).shape == (500, 3, 8, 8)
    data.close()


@pytest.mark.parametrize("symmetric", [False, True])
def test_wae(tmp_path, symmetric):
    digits = random_pixels(10_040, 28, 28)
    for stem, part in ("train", digits[:10_020]), ("t10k", digits[10_020:]):
        write_idx(tmp_path, stem, part, np.arange(len(part)) % 10)
    opts = {"dataset": "mnist", "data_dir": tmp_path, "input_normalize_sym": symmetric}
    data = glue("wae.md", "DataHandler")(opts)
    floats = digits[np.random.RandomState(123).permutation(10_040), :, :, None] / 255.0
    floats = (floats - 0.5) * 2.0 if symmetric else floats
    assert (data.num_points, data.data_shape) == (40, (28, 28, 1))
    rows = np.random.default_rng(0).choice(data.num_points, 10, replace=False)
    np.testing.assert_array_equal(data.data[rows], floats[rows])
    np.testing.assert_array_equal(data.test_data[:30], floats[40:70])


def test_neural_em(tmp_path):
    features = (random_pixels(6, 9, 8, 8, 1) > 200).astype(np.float32)
    with h5py.File(tmp_path / "own.h5", "w") as file:
        file.update({"validation/features": features, "validation/groups": 2 * features})
    pipeline = glue("nem.md", "InputPipeLine")(tmp_path / "own.h5", "validation", 5, batch_size=4)
    batches = list(pipeline)
    assert pipeline.get_n_batches() == len(batches) == 2
    for start, batch in zip((0, 4), batches, strict=True):
        expected = features[:5, start : start + 4, None]
        np.testing.assert_array_equal(batch["features"], expected, strict=True)
        np.testing.assert_array_equal(batch["groups"], 2 * expected, strict=True)


@pytest.mark.slow
def test_keras_diffusion(tmp_path):
    pytest.importorskip("tensorflow")
    for label in range(4):
        save_image(tmp_path / f"{label}/0.png", random_pixels(32, 32, 3, seed=label))
    [(inputs, noise)] = glue("diffusion.md", "load")("diffusion/cifar10", tmp_path, 4)
    inputs = {name: values.numpy() for name, values in inputs.items()}
    assert sorted(inputs["class"]) == [0, 1, 2, 3]
    noisy = pf.Schedule("cosine").add_noise(inputs["original"], noise.numpy(), inputs["timestep"])
    np.testing.assert_allclose(inputs["noisy"], noisy, atol=1e-6)


def test_adm(tmp_path):
    torch = pytest.importorskip("torch")
    for name in "a_0", "a_1", "b_0":
        save_image(tmp_path / f"{name}.png", np.full((8, 8, 3), 255 * (name[0] == "b"), np.uint8))
    images, conditions = next(glue("adm-and-dit.md", "load_data")(tmp_path, 6, 4))
    assert (images.shape, conditions["y"].dtype) == ((6, 3, 4, 4), torch.int64)
    assert torch.equal(images.mean((1, 2, 3)), 2.0 * conditions["y"] - 1)


def test_the_counts_of_a_grid_are_as_the_page_says():
    def theirs(cells):
        return np.arange(10).repeat(-(-cells // 10))[:cells]

    assert np.bincount(theirs(128)).tolist() == [13] * 9 + [11]
    assert np.bincount(pf.grid_labels(128, 10)).tolist() == [13, 13, 13, 13, 12] * 2
    np.testing.assert_array_equal(pf.grid_labels(120, 10), theirs(120))
