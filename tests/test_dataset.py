import os
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, random_pixels, save_image

import pixfeed as pf

STORED = {"image": random_pixels(20, 6, 9, 3), "label": np.arange(20)}
DATA = pf.open(STORED)


def indices(length):
    rows = st.lists(st.integers(-length, length - 1), max_size=8) if length else st.just([])
    mask = st.lists(st.booleans(), min_size=length, max_size=length).map(
        lambda m: np.array(m, bool)
    )
    return st.slices(length + 3) | rows | rows.map(lambda r: np.array(r, np.int8)) | mask


@given(st.data())
def test_views_of_views_index_as_in_numpy(choices):
    data, rows = DATA, np.arange(20)
    if choices.draw(st.booleans()):
        data = DATA.split(3)[0]
        rows = data[:]["label"]
    for _ in range(3):
        index = choices.draw(indices(len(rows)))
        expected = {name: values[rows[index]] for name, values in STORED.items()}
        assert_same(data[index], expected)
        data, rows = data.select(index), rows[index]
        assert len(data) == len(rows)
        assert_same(data[:], expected)


@pytest.mark.parametrize("index", [0, -1, np.uint8(3), np.array(4), [[1, 2], [3, 3]], range(3)])
def test_other_indices(index):
    assert_same(DATA[index], {name: values[index] for name, values in STORED.items()})


def test_a_dataset_can_be_looped_over():
    assert [row["label"] for row in DATA] == list(range(20))


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (20, IndexError, "no row 20: the dataset has 20 rows"),
        ([0, -21], IndexError, "no row -21"),
        (10**30, IndexError, "no row"),
        (np.array([2**64 - 1], np.uint64), IndexError, "no row"),
        ([True, False], IndexError, "needs 20 values"),
        (1.0, TypeError, "chosen by an integer"),
        ((0, 1), TypeError, "chosen by an integer"),
    ],
)
def test_bad_indices(index, error, message):
    for use in DATA.__getitem__, DATA.select:
        with pytest.raises(error, match=message):
            use(index)


def test_what_is_read_or_given_can_be_changed_without_harm():
    rows = np.array([1, 2])
    view = DATA.select(rows)
    rows[:] = 0
    view[:]["image"][...] = view[0]["image"][...] = 0
    view.fields.clear()
    np.testing.assert_array_equal(view[:]["image"], random_pixels(20, 6, 9, 3)[1:3])
    assert view.fields == {"image": ((6, 9, 3), np.uint8), "label": ((), np.int64)}


@pytest.mark.parametrize(("held_out", "count"), [(5, 5), (np.int64(1), 1), (0.25, 5), (0.93, 19)])
def test_split_parts_the_rows(held_out, count):
    rest, held = (part[:]["label"].tolist() for part in DATA.split(held_out))
    assert len(held) == count
    assert sorted(rest + held) == list(range(20))


def test_split_depends_on_its_seed_and_is_unrelated_to_the_loaders_order():
    held = [DATA.split(10, seed)[1][:]["label"].tolist() for seed in (0, 0, 1)]
    assert held[0] == held[1] != held[2]
    assert held[0] != pf.Loader(DATA, 10).at(0)["index"].tolist()


@pytest.mark.parametrize("held_out", [0, 20, -1, 0.001, 1.0, 5.0, True, "10%"])
def test_a_senseless_split_is_refused(held_out):
    with pytest.raises((TypeError, ValueError), match="held_out"):
        DATA.split(held_out)


def test_views_of_a_trillion_rows_cost_nothing():
    huge = pf.open(np.broadcast_to(np.uint8(7), (10**12, 2, 2)))
    view = huge.split(0.5)[1].select(slice(None, None, -3)).split(10)[0]
    assert view[-1]["image"].sum() == 28
    assert view.fingerprint != huge.fingerprint


def test_the_fingerprint_tells_values_rows_and_preparation_apart():
    edited = STORED["image"].copy()
    edited[7, 3, 3, 0] += 1
    datasets = [
        DATA,
        pf.open(STORED | {"image": edited}),
        pf.open(STORED | {"label": np.arange(20)[::-1]}),
        pf.open(STORED["image"]),
        DATA.select([0, 1]),
        DATA.select([1, 0]),
        DATA.select(slice(1, None)),
        *DATA.split(10),
        *DATA.split(10, seed=1),
        DATA.resize(4),
        DATA.resize(4, filter="box"),
        DATA.resize(4, crop="stretch"),
    ]
    assert len({data.fingerprint for data in datasets}) == len(datasets)


def test_the_fingerprint_survives_copying_but_not_renaming_an_image(tmp_path):
    for row in range(3):
        save_image(tmp_path / "one" / f"{row}.png", STORED["image"][row])
    shutil.copytree(tmp_path / "one", tmp_path / "two", copy_function=shutil.copyfile)
    os.utime(tmp_path / "two" / "0.png", (1, 1))
    assert pf.open(tmp_path / "two").fingerprint == pf.open(tmp_path / "one").fingerprint
    (tmp_path / "two" / "2.png").rename(tmp_path / "two" / "3.png")
    assert pf.open(tmp_path / "two").fingerprint != pf.open(tmp_path / "one").fingerprint


def test_a_pickled_view_of_a_file_holds_no_pixels(tmp_path):
    np.save(tmp_path / "a.npy", random_pixels(200, 3, 32, 32))
    view = pf.open(tmp_path / "a.npy").split(10)[0]
    packed = pickle.dumps(view)
    assert len(packed) < 2000
    assert_same(pickle.loads(packed)[:], view[:])


def test_repr(tmp_path):
    save_image(tmp_path / "cat" / "a.png", random_pixels(4, 4, 3))
    save_image(tmp_path / "dog" / "a.png", random_pixels(4, 5, 3))
    (tmp_path / ".DS_Store").touch()
    assert repr(pf.open(tmp_path)).splitlines() == [
        f"Dataset of 2 rows from {tmp_path}",
        "  image  uint8 (None, None, 3)  sizes differ",
        "  label  int64 ()",
        "  2 classes: cat, dog",
        "  1 other file ignored",
    ]


def test_a_range_selects_like_a_slice():
    assert DATA.select(range(2, 9, 3)).fingerprint == DATA.select(slice(2, 9, 3)).fingerprint
    assert DATA.select(range(-2, 1))[:]["label"].tolist() == [18, 19, 0]
    with pytest.raises(IndexError, match="no row 20"):
        DATA.select(range(21))


def test_no_name_in_a_repr_or_an_error_can_steer_a_terminal(tmp_path):
    for name in "a\x1b[2J\n", "b":
        (tmp_path / name).mkdir()
        (tmp_path / name / "\x1b]0;title\x07.png").write_bytes(b"junk")
    data = pf.open(tmp_path)
    assert r"2 classes: a\x1b[2J\n, b" in repr(data)
    with pytest.raises(pf.DataError) as caught:
        data[1]
    assert r"b/\x1b]0;title\x07.png" in str(caught.value)
