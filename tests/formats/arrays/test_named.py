"""Which array becomes which field. Every container of named arrays must agree."""

import pickle

import h5py
import numpy as np
import pytest
from support import assert_same, joined, random_pixels

import pixfeed as pf
from pixfeed._dataset.dataset import table_of

X = random_pixels(12, 6, 9, 3)
Y = np.arange(12) % 3


def save_hdf5(stream, arrays, **options):
    with h5py.File(stream, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **(options if array.ndim else {}))


WRITERS = {
    "npz": lambda stream, arrays: np.savez(stream, **arrays),
    "deflated npz": lambda stream, arrays: np.savez_compressed(stream, **arrays),
    "pickle": lambda stream, arrays: pickle.dump(arrays, stream),
    "hdf5": save_hdf5,
    "gzip hdf5": lambda stream, arrays: save_hdf5(stream, arrays, compression="gzip"),
}


@pytest.fixture(params=WRITERS)
def save(request, tmp_path):
    def save(arrays, name="set"):
        with (tmp_path / name).open("w+b") as stream:
            WRITERS[request.param](stream, arrays)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("x", "y"),
    [("images", "labels"), ("X", "Y"), ("faces", "target"), ("arr_0", "arr_1"), ("a/x", "a/y")],
)
def test_usual_names_or_the_only_candidate(save, x, y):
    data = pf.open(save({x: X, y: Y.astype(">i2")}))
    assert_same(data[:], {"image": X, "label": Y})
    assert_same(pickle.loads(pickle.dumps(data))[::-2], {"image": X[::-2], "label": Y[::-2]})


def test_the_same_batches_from_every_container(save):
    def batches(data):
        return joined(pf.Loader(data, 5, transforms=[pf.Flip(), pf.Normalize()]))

    planar = pf.open(save({"x": X.transpose(0, 3, 1, 2), "y": Y}))
    assert_same(batches(planar), batches(pf.open({"image": X, "label": Y})))


@pytest.mark.parametrize(
    "pattern", ["{k}_{s}", "{s}_set_{k}", "{s}/{k}", "{k}/{s}", "{s}{K}", "all/{s}/{k}"]
)
def test_splits_in_keys_or_groups(save, pattern):
    arrays = {}
    for split, rows in ("training", slice(6)), ("val", slice(6, None)):
        for key, array in ("x", X), ("y", Y):
            arrays[pattern.format(k=key, K=key.upper(), s=split)] = array[rows]
    path = save(arrays | {"classes": np.array([b"a", b"b", b"c"])})
    data = pf.open(path, "valid")
    assert_same(data[:], {"image": X[6:], "label": Y[6:]})
    assert data.classes == ["a", "b", "c"]
    assert_same(pf.open(path, image=next(iter(arrays)))[:], {"image": X[:6], "label": Y[:6]})
    with pytest.raises(pf.DataError, match="splits 'train', 'valid'"):
        pf.open(path)
    with pytest.raises(pf.DataError, match="no split 'test'"):
        pf.open(path, "test")


def test_any_group_can_be_the_split(save):
    path = save({"train_a/x": X[:5], "train_a/y": Y[:5], "train_b/x": X[5:], "train_b/y": Y[5:]})
    assert_same(pf.open(path, "train_b")[:], {"image": X[5:], "label": Y[5:]})
    with pytest.raises(pf.DataError, match="'train_a/x'.*'train_b/x'"):
        pf.open(path, "train")


def test_an_ambiguous_choice_lists_the_keys(save):
    path = save({"left": X, "right": X[::-1], "age_label": Y, "id_label": Y + 1})
    with pytest.raises(pf.DataError, match=r"image= among .*'left' \(12, 6, 9, 3\), .*'right'"):
        pf.open(path)
    with pytest.raises(pf.DataError, match="label= among 'age_label'.*'id_label'"):
        pf.open(path, image="right")
    for options in {"image": "top"}, {"image": "left", "label": "top"}:
        with pytest.raises(pf.DataError, match="no key 'top'.*'right'"):
            pf.open(path, **options)
    got = pf.open(path, image="right", label="id_label")[:]
    assert_same(got, {"image": X[::-1], "label": Y + 1, "left": X, "age_label": Y})


def test_other_fields_keep_their_names(save):
    others = {"pose": np.arange(24.0).reshape(12, 2), "is_train": Y > 0}
    unrelated = {"mean": np.zeros(12), "version": np.array(2), "test_rows": np.arange(3)}
    captions = [f"café {i}" for i in range(12)]
    text = {"captions": np.array([each.encode() for each in captions])}
    got = pf.open(save({"images": X, **others, **unrelated, **text}))[:]
    assert got.pop("caption") == captions
    assert_same(got, {"image": X, **others})


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (Y[:, None].astype("u1"), Y),
        (Y[None], Y),
        (Y > 0, np.minimum(Y, 1)),
        (np.eye(3, dtype="u1")[Y], np.eye(3, dtype="f4")[Y]),
        (Y / 2, (Y / 2).astype("f4")),
    ],
)
def test_classes_become_int64_and_vectors_float32(save, stored, expected):
    assert_same(pf.open(save({"x": X, "y": stored}))[:], {"image": X, "label": expected})


def test_labels_that_are_words_agree_between_splits(save):
    words = np.array([b"dog", b"ant", b"cat"])
    path = save({"x_train": X[:3], "y_train": words, "x_test": X[:2], "y_test": words[::2]})
    data = pf.open(path, "test")
    assert (data[:]["label"].tolist(), data.classes) == ([2, 1], ["ant", "cat", "dog"])


def test_labels_beyond_the_declared_classes(save):
    path = save({"x": X, "y": Y + 1, "class_names": np.array([b"a", b"b", b"c"])})
    with pytest.raises(pf.DataError, match="label_offset"):
        pf.open(path)
    np.testing.assert_array_equal(pf.open(path, label_offset=-1)[:]["label"], Y)


def test_labels_or_masks_of_another_length(save):
    with pytest.raises(pf.DataError, match="'x' in .* has 12 images, but 'y' in .* has 11"):
        pf.open(save({"x": X, "y": Y[1:]}))
    with pytest.raises(pf.DataError, match="12 images, but 'mask' in .* has 11"):
        pf.open(save({"x": X, "mask": X[1:, ..., 0]}, "other"))


def test_masks_and_images_move_together_but_only_images_are_scaled(save):
    ids = X[..., 0] % 4
    path = save({"image": X.transpose(0, 3, 1, 2), "ids": ids, "edges": X[..., 1:2], "z": X[:, 0]})
    data = pf.open(path, masks=["ids"])
    steps = [pf.Flip(1), pf.Normalize(range=(0, 1))]
    batch = joined(pf.Loader(data, 12, shuffle=False, transforms=steps))
    np.testing.assert_array_equal(batch["ids"], ids[:, :, ::-1, None], strict=True)
    np.testing.assert_allclose(batch["edges"], X[:, :, ::-1, 1:2] / 255, atol=1e-6)
    np.testing.assert_array_equal(batch["z"], X[:, 0], strict=True)


def test_an_ambiguous_shape_asks_for_axes(save):
    cubes = random_pixels(4, 3, 3, 3)
    path = save({"x": cubes})
    with pytest.raises(pf.DataError, match="'x' in .*axes="):
        pf.open(path)
    assert_same(pf.open(path, axes="NCHW")[:], {"image": cubes.transpose(0, 2, 3, 1)})


def test_downsampled_imagenet(save, tmp_path):
    images = random_pixels(23, 8, 8, 3)
    flat, labels = images.transpose(0, 3, 1, 2).reshape(23, -1), np.arange(1, 24)
    for i in range(11):
        rows = slice(2 * i, 2 * i + 2)
        arrays = {"data": flat[rows], "labels": labels[rows], "mean": flat.mean(0)}
        save(arrays, f"train_data_batch_{i + 1}")
    save({"data": flat[22:], "labels": labels[22:]}, "val_data")
    assert_same(pf.open(tmp_path, "train")[:], {"image": images[:22], "label": labels[:22]})
    assert_same(pf.open(tmp_path, "valid")[:], {"image": images[22:], "label": labels[22:]})


def test_a_field_that_one_shard_lacks_is_named(save, tmp_path):
    save({"x": X, "age": Y}, "part1")
    save({"x": X}, "part2")
    with pytest.raises(pf.DataError, match="'age' in .*part1.*fields="):
        pf.open(tmp_path)
    assert len(pf.open(tmp_path, fields=["image"])) == 24


def test_fingerprints_tell_arrays_apart_and_survive_copying(save):
    first, second = (save({"a": X, "b": X[::-1]}, name) for name in ("first", "second"))
    a, copy, b = (
        pf.open(path, image=key, fields=["image"])
        for path, key in [(first, "a"), (second, "a"), (first, "b")]
    )
    assert a.fingerprint == copy.fingerprint != b.fingerprint
    assert len({table_of(data).columns["image"].source_version() for data in (a, copy, b)}) == 3


def test_a_file_without_images(save):
    with pytest.raises(pf.DataError, match="no array in the shape of images.*'a'.*'b'"):
        pf.open(save({"a": Y, "b": Y}))
    with pytest.raises(pf.DataError, match="set holds no"):
        pf.open(save({}))


def test_a_list_of_shards_keeps_its_order_even_if_that_is_alphabetical(tmp_path):
    np.savez(tmp_path / "b10.npz", x=X[:5])
    np.savez(tmp_path / "b2.npz", x=X[5:])
    assert np.array_equal(pf.open(sorted(tmp_path.iterdir()))[:]["image"], X)
    assert np.array_equal(pf.open(tmp_path)[:7]["image"], X[5:])


def test_a_shard_with_another_key_is_not_left_out(tmp_path):
    np.savez(tmp_path / "a.npz", images=X[:5])
    np.savez(tmp_path / "b.npz", data=X[5:])
    with pytest.raises(pf.DataError, match="a.npz and 'data' in .*b.npz hold images"):
        pf.open(tmp_path)


def test_the_channels_of_one_image_a_file_are_not_taken_for_rows(tmp_path):
    for i, image in enumerate(X):
        np.save(tmp_path / f"latent{i}.npy", image.transpose(2, 0, 1))
    with pytest.raises(pf.DataError, match='axes="CHW"'):
        pf.open(tmp_path)
    assert np.array_equal(pf.open(tmp_path, axes="CHW")[:]["image"], X)


def test_an_offset_mends_labels_whose_classes_are_named_by_digits(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y + 1, classes=["0", "1", "2"])
    data = pf.open(tmp_path / "a.npz", label_offset=-1)
    assert (data.classes, data[:]["label"].tolist()) == (["0", "1", "2"], Y.tolist())


def test_shards_of_images_and_of_labels_must_have_the_same_numbers(tmp_path):
    for name, array in {"x_0": X, "x_1": X, "y_0": Y, "y_2": Y}.items():
        np.save(tmp_path / name, array)
    with pytest.raises(pf.DataError, match="x_1 would be paired with y_2"):
        pf.open(tmp_path)


def test_an_empty_word_is_no_class(save):
    def splits(test):
        return {
            "x_train": X[:2],
            "y_train": np.array([b"a", b"b"]),
            "x_test": X[:2],
            "y_test": test,
        }

    with pytest.raises(pf.DataError, match="Row 1 of 'y_test' in .* is empty"):
        pf.open(save(splits(np.array([b"a", b""]))), "test")
    assert list(pf.open(save(splits(np.array([b"", b""])), "other"), "test").fields) == ["image"]


def test_shards_must_name_their_classes_alike(save):
    names = np.array([b"a", b"b", b"c"])
    first, same, other = (
        save({"x": X, "y": Y, "classes": each}, f"part{i}")
        for i, each in enumerate([names, names, names[::-1].copy()])
    )
    assert pf.open([first, same]).classes == ["a", "b", "c"]
    with pytest.raises(pf.DataError, match="part2 names other classes.*pf.concat"):
        pf.open([first, other])


@pytest.mark.parametrize("channels", [(), (5,)])
def test_a_smaller_mask_moves_with_its_image(save, channels):
    ids = random_pixels(12, 8, 12, *channels)
    data = pf.open(save({"x": random_pixels(12, 16, 24, 3), "mask": ids, "table": ids}))
    batch = pf.Loader(data, 12, shuffle=False, transforms=[pf.Flip(1)]).at(0)
    np.testing.assert_array_equal(batch["mask"], ids[:, :, ::-1].reshape(12, 8, 12, -1))
    np.testing.assert_array_equal(batch["table"], ids)


def test_an_array_that_loses_its_name_is_asked_for_by_its_new_one(save):
    path = save({"image": X[:5], "small": X, "label": Y, "other": Y + 1})
    data = pf.open(path, image="small", label="other", fields=["image", "stored_label"])
    assert_same(data[:], {"image": X, "stored_label": Y})


def test_the_caption_is_the_array_of_that_name(save):
    row = pf.open(save({"x": X, "text": np.full(12, b"t"), "caption": np.full(12, b"c")}))[0]
    assert (row["caption"], row["text"]) == ("c", "t")
