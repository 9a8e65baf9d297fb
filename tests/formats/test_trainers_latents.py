"""`latents=`, on caches that are laid out as each trainer writes them."""

import json
import pickle

import numpy as np
import pytest
from encoders import drawn
from support import random_pixels, save_image

import pixfeed as pf

save_file = pytest.importorskip("safetensors.numpy").save_file
pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def last(planes):
    return np.moveaxis(planes, -3, -1)


def batch_of(data, *transforms):
    data = pickle.loads(pickle.dumps(data))
    return pf.Loader(data, len(data), transforms=transforms, shuffle=False).at(0)


def folder(path):
    path.mkdir(parents=True, exist_ok=True)
    return path


@pytest.mark.parametrize("inner", ["", "imagenet256_features"])
def test_fast_dit(tmp_path, inner):
    draws = normal(12, 1, 4, 4, 4)
    for row in range(12):
        np.save(folder(tmp_path / "imagenet256_features") / f"{row}.npy", draws[row])
        np.save(folder(tmp_path / "imagenet256_labels") / f"{row}.npy", [row * 3])
    data = pf.open(tmp_path / inner, latents="values")
    np.testing.assert_array_equal(batch_of(data)["image"], last(draws[:, 0]))
    assert data["label"].tolist() == list(range(0, 36, 3))
    with pytest.raises(ValueError, match="no mirror of it is stored"):
        batch_of(data, pf.Flip())


def test_repa_has_its_pixels_beside_its_latents(tmp_path):
    pixels, moments = random_pixels(3, 16, 16, 3), np.abs(normal(3, 8, 2, 2))
    names = [f"00000/img-mean-std-{row:08}.npy" for row in range(3)]
    for row, name in enumerate(names):
        save_image(tmp_path / f"images/00000/img{row:08}.png", pixels[row])
        np.save(folder(tmp_path / "vae-sd/00000").parent / name, moments[row])
    labels = {"labels": [[name, 2 - row] for row, name in enumerate(names)]}
    (tmp_path / "vae-sd/dataset.json").write_text(json.dumps(labels))
    data = pf.open(tmp_path, latents="mean-std")
    batch = batch_of(data, pf.ScaleLatent(0.18215), pf.Normalize((0, 1)))
    expected = drawn(last(moments[:, :4]), last(moments[:, 4:]), range(3)) * np.float32(0.18215)
    np.testing.assert_array_equal(batch["image"], expected)
    np.testing.assert_allclose(batch["pixels"], pixels / 255, atol=1e-6)
    assert batch["label"].tolist() == [2, 1, 0]
    with pytest.raises(pf.DataError, match='Give latents="mean-std"'):
        pf.open(tmp_path, latents="values")
    (tmp_path / "images/00000/img00000001.png").rename(tmp_path / "images/00000/img00000005.png")
    with pytest.raises(pf.DataError, match="not numbered alike"):
        pf.open(tmp_path, latents="mean-std")


def test_repas_coco_has_an_embedding_for_each_caption(tmp_path):
    for split in "train", "val":
        for row in range(3):
            np.save(folder(tmp_path / split) / f"{row}.npy", np.abs(normal(8, 2, 2, seed=row)))
            save_image(tmp_path / split / f"{row}.png", np.full((16, 16, 3), row, np.uint8))
            for k in range(row + 1):
                np.save(tmp_path / split / f"{row}_{k}.npy", np.full((5, 3), 10 * row + k, "f"))
    np.save(tmp_path / "empty_context.npy", np.full((5, 3), -1, "f"))
    with pytest.raises(pf.DataError, match="splits 'train', 'valid'"):
        pf.open(tmp_path, latents="mean-std")
    data = pf.open(tmp_path, "valid", latents="mean-std")
    loader = pf.Loader(data, 3, transforms=[pf.ChooseCaption(), pf.DropCaption(0.2)], endless=True)
    batches = [loader.at(3 * step) for step in range(40)]
    pairs = {
        p for b in batches for p in zip(b["pixels"][:, 0, 0, 0], b["caption"][:, 0, 0], strict=True)
    }
    assert pairs == {
        (row, each) for row in range(3) for each in (-1, *range(10 * row, 11 * row + 1))
    }


def test_mar(tmp_path):
    moments, mirrored = normal(4, 6, 4, 5) * 20, normal(4, 6, 4, 5, seed=1) * 20
    for row in range(4):
        path = folder(tmp_path / f"n0{row // 2}") / f"x_{row}.JPEG.npz"
        np.savez(path, moments=moments[row], moments_flip=mirrored[row])
    data = pf.open(tmp_path, latents="mean-logvar")
    assert (data.classes, data["label"].tolist()) == (["n00", "n01"], [0, 0, 1, 1])
    for p, stored in (0, moments), (1, mirrored):
        deviation = np.exp(0.5 * stored[:, 3:].clip(-30, 20).astype(float))
        expected = drawn(last(stored[:, :3]), last(deviation), range(4))
        np.testing.assert_array_equal(batch_of(data, pf.Flip(p))["image"], expected)
    with pytest.raises(pf.DataError, match='negative deviation.*latents="mean-logvar"'):
        pf.open(tmp_path, latents="mean-std")[0]
    (tmp_path / "n01/x_2.JPEG.npz").write_bytes((tmp_path / "n01/x_2.JPEG.npz").read_bytes()[:-40])
    with pytest.raises(pf.DataError, match="x_2.JPEG.npz is damaged"):
        pf.open(tmp_path, latents="mean-logvar")[2]


def test_lightningdit_and_the_mean_and_deviation_of_each_channel(tmp_path):
    draws, mirrored = normal(6, 32, 2, 2), normal(6, 32, 2, 2, seed=1)
    for rank, rows in enumerate([slice(4), slice(4, 6)]):
        arrays = {
            "latents": draws[rows],
            "latents_flip": mirrored[rows],
            "labels": np.arange(6)[rows],
        }
        save_file(arrays, tmp_path / f"latents_rank{rank:02}_shard000.safetensors")
    (tmp_path / "latents_stats.pt").write_bytes(b"PK")
    with pytest.raises(pf.DataError, match="Say their form with latents="):
        pf.open(tmp_path)
    mean, std = draws.mean((0, 2, 3), keepdims=True), draws.std((0, 2, 3), keepdims=True)
    data = pf.open(tmp_path, latents="values")
    batch = batch_of(data, pf.Flip(1), pf.ScaleLatent(1 / std, mean))
    np.testing.assert_allclose(batch["image"], last((mirrored - mean) / std), atol=1e-6)
    assert (list(data.fields), batch["label"].tolist()) == (["image", "label"], list(range(6)))


def write_kohya(place, stem, sizes, model="flux", flips=True):
    arrays = {}
    for height, width in sizes:
        end = f"_{height}x{width}" * (model == "flux")
        arrays[f"latents{end}"] = normal(4, height, width, seed=len(stem))
        arrays |= {f"latents_flipped{end}": -arrays[f"latents{end}"]} if flips else {}
        arrays |= {f"original_size{end}": [800, 600], f"crop_ltrb{end}": [0, 0, width, height]}
    np.savez(folder(place) / f"{stem}_0800x0600_{model}.npz", **arrays)
    save_image(place / f"{stem}.png", random_pixels(8, 8, 3))


def test_kohya(tmp_path):
    place, shapes = tmp_path / "10_sks dog", [(4, 6), (4, 6), (2, 2), (6, 4)]
    for stem, sizes in ("a", shapes[:1]), ("bb", shapes[1:3]), ("c_1", shapes[3:]):
        write_kohya(place, stem, sizes)
        np.savez(place / f"{stem}_flux_te.npz", l_pooled=np.full(3, len(stem), "f"))
    (place / "bb.txt").write_text("a dog\n")
    data = pf.open(tmp_path, latents="values")
    assert list(map(tuple, data.sizes)) == shapes
    assert data["caption"].tolist() == ["sks dog", "a dog", "a dog", "sks dog"]
    assert (data["repeats"].tolist(), data["crop_ltrb"][2].tolist()) == ([10] * 4, [0, 0, 2, 2])
    batches = list(pf.Loader(data, 2, transforms=[pf.Flip(1)]))
    assert sorted(row for batch in batches for row in batch["index"]) == [0, 1, 2, 3]
    for batch in batches:
        for row, found, pooled in zip(
            batch["index"], batch["image"], batch["l_pooled"], strict=True
        ):
            np.testing.assert_array_equal(
                found, -last(normal(4, *shapes[row], seed=int(pooled[0])))
            )
    write_kohya(place, "a", [(2, 2)], "sdxl")
    with pytest.raises(pf.DataError, match=r"several models: flux, sdxl.*\*\*/\*_flux\.\*"):
        pf.open(tmp_path, latents="values")
    assert pf.open(tmp_path / "**/*_flux.*", latents="values").fields == data.fields


def test_mirrors_that_only_some_files_have_are_not_used(tmp_path):
    write_kohya(tmp_path, "a", [(2, 2)], "sd")
    write_kohya(tmp_path, "b", [(2, 2)], "sd", flips=False)
    with pytest.warns(pf.DataWarning, match="not read.*latents_flipped"):
        assert len(pf.open(tmp_path, latents="values")) == 2


def test_what_is_in_no_row_is_named(tmp_path):
    write_kohya(tmp_path, "a", [(2, 2)], "sd")
    save_image(tmp_path / "new.png", random_pixels(8, 8, 3)).with_suffix(".txt").write_text("x")
    (tmp_path / "scores.csv").write_text("a,1")
    with pytest.warns(pf.DataWarning, match=r"not read: scores.csv\..*no latents.*: new.png\."):
        pf.open(tmp_path, latents="values")
    (tmp_path / "new.png").unlink()
    assert len(pf.open(tmp_path, latents="values", fields=["image"])) == 1


def test_a_trainers_embeddings_are_dropped_with_their_caption(tmp_path):
    for stem in "abcdefgh":
        write_kohya(tmp_path, stem, [(2, 2)], "sdxl")
        np.savez(tmp_path / f"{stem}_te_outputs.npz", hidden_state1=np.ones((3, 2)), pool2=[1, 1])
        (tmp_path / f"{stem}.txt").write_text(stem)
    data = pf.open(tmp_path, latents="values")
    with pytest.raises(ValueError, match="For zeros, give empty=0"):
        batch_of(data, pf.DropCaption(0.5))
    batch = batch_of(data, pf.DropCaption(0.5, empty=0))
    kept = list(map(bool, batch["caption"]))
    assert set(kept) == {False, True}
    assert batch["pool2"].all(1).tolist() == batch["hidden_state1"].any((1, 2)).tolist() == kept


def test_musubi(tmp_path):
    shapes = {"a_00000-009": (3, 4, 6), "a_00009-005": (2, 4, 6), "b": (1, 4, 6), "c": (1, 2, 2)}
    for name, shape in shapes.items():
        key = "latents_{}x{}x{}_float16".format(*shape)
        save_file(
            {key: normal(16, *shape).astype("f2")}, tmp_path / f"{name}_0832x0480_wan.safetensors"
        )
    for length, stem in enumerate("abc", 1):
        text = {"varlen_t5_float32": np.ones((length, 4), "f")}
        save_file(text, tmp_path / f"{stem}_wan_te.safetensors")
    data = pf.open(tmp_path, latents="values")
    data.save(tmp_path.parent / f"{tmp_path.name}-saved")
    for each in data, pf.open(tmp_path.parent / f"{tmp_path.name}-saved"):
        batches = sorted(pf.Loader(each, 2), key=lambda batch: batch["index"][0])
        for batch, shape, length in zip(batches, shapes.values(), [1, 1, 2, 3], strict=True):
            expected = np.moveaxis(normal(16, *shape).astype("f2"), 0, -1)
            np.testing.assert_array_equal(batch["image"][0], expected)
            assert batch["t5_mask"][0].tolist() == [place < length for place in range(3)]
            np.testing.assert_array_equal(batch["t5"].all(axis=2), batch["t5_mask"])


def test_any_array_can_be_latents(tmp_path):
    moments = np.abs(normal(3, 8, 4, 5))
    np.save(tmp_path / "all.npy", moments)
    expected = drawn(last(moments[:, :4]), last(moments[:, 4:]), range(3))
    sources = (moments, {}), (tmp_path / "all.npy", {}), (last(moments), {"axes": "NHWC"})
    for source, options in (*sources, ({"image": moments, "label": [1, 2, 3]}, {})):
        found = batch_of(pf.open(source, latents="mean-std", **options))["image"]
        np.testing.assert_array_equal(found, expected)
    moments[1, 0, 0, 0] = np.nan
    with pytest.raises(pf.DataError, match="row 1 has NaN"):
        pf.open(moments, latents="values")[:]
    with pytest.raises(pf.DataError, match="not two halves"):
        pf.open(moments[:, :5], latents="mean-std")
    with pytest.raises(ValueError, match="latents must be one of"):
        pf.open(moments, latents="mean")


def test_pixels_stay_beside_what_encode_made_of_them():
    data = pf.open(pixels := random_pixels(3, 8, 8, 3))
    both = data.join(pixels=data).encode(lambda x: x / 2, key="half", mirrors=True, axes="NHWC")
    batch = batch_of(both, pf.Flip(1))
    np.testing.assert_array_equal(batch["pixels"], pixels[:, :, ::-1])
    np.testing.assert_array_equal(batch["image"], batch["pixels"] / 2)
