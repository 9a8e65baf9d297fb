"""What all recipes have in common."""

import sys

import numpy as np
import pytest
from published import write_cifar10
from support import assert_same

import pixfeed as pf

ON_CIFAR = [
    ("progan/cifar10", "train", {}),
    ("vdvae/cifar10", "test", {}),
    ("wae/cifar10", "train", {"held_out": 2}),
]


@pytest.mark.parametrize(("name", "split", "own"), [*ON_CIFAR, ("wae/gmm", "train", {"rows": 8})])
def test_limit_select_and_cache(tmp_path, name, split, own):
    write_cifar10(tmp_path, rows=8)

    def recipe(**options):
        return pf.recipe(name, tmp_path, split, batch_size=4, **own, **options)

    whole = recipe().dataset
    assert_same(recipe(limit=5).dataset[:], whole[:5])
    chosen = recipe(select=[7, 0, 0, 3])
    assert_same(chosen.dataset[:], whole[[7, 0, 0, 3]])
    assert chosen.at(0)["index"].tolist() == [0, 1, 2, 3]
    assert_same(recipe(cache=True).at(0), recipe().at(0))
    with pytest.raises(ValueError, match=f"more than the {len(whole)} {split} rows"):
        recipe(limit=len(whole) + 1)


@pytest.mark.parametrize(("name", "split", "own"), ON_CIFAR)
def test_cifar10_is_found_as_the_catalogue_finds_it(tmp_path, name, split, own):
    write_cifar10(tmp_path / "python")
    write_cifar10(tmp_path / "binary/cifar10/cifar-10-batches-bin", suffix=".bin")
    python, binary = (
        pf.recipe(name, tmp_path / each, split, **own) for each in ("python", "binary")
    )
    assert_same(binary.at(0), python.at(0))


def test_one_hot_labels_take_no_room_in_the_cache(tmp_path, cache_folder):
    np.save(tmp_path / "images.npy", np.zeros((4, 8, 8, 3), np.uint8))
    loader = pf.recipe("progan/custom", tmp_path / "images.npy", labels=np.arange(4), cache=True)
    np.testing.assert_array_equal(loader.dataset[:]["label"], np.eye(4))
    assert not list(cache_folder.glob("rows/*"))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [("nem/shapes", "frames", 3), ("nem/shapes", "p", 0.5), ("wae/mnist", "symmetric", True)],
)
def test_transforms_do_not_undo_an_option_in_silence(name, option, value):
    with pytest.raises(ValueError, match=f"so {option}= would do nothing"):
        pf.recipe(name, transforms=[pf.Flip()], **{option: value})


@pytest.mark.parametrize(("call", "name"), [(pf.recipe, "progan/custom"), (pf.load, "mnist")])
def test_a_root_is_a_local_path(call, name):
    with pytest.raises(TypeError, match="root must be a path, not a list.*pf.open"):
        call(name, ["a", "b"])
    with pytest.raises(ValueError, match="not a URL.*pf.open"):
        call(name, "memory://data")


@pytest.mark.parametrize(("call", "name"), [(pf.recipe, "wae/gmm"), (pf.load, "shapes")])
def test_a_split_in_place_of_the_root_does_not_give_the_training_rows(call, name):
    with pytest.raises(ValueError, match='Write split="test", or "./test"'):
        call(name, "test")
    assert len(call(name, "./test")) == len(call(name))


def test_selected_rows_are_not_dropped_as_a_short_batch(tmp_path):
    images, _ = write_cifar10(tmp_path, rows=1001)
    [batch] = pf.recipe("vdvae/cifar10", tmp_path, select=[3, 1])
    rows = np.random.RandomState(11172018).permutation(5005)[[5003, 5001]]
    np.testing.assert_array_equal(np.rint(batch["target"] * 127.5 + 127.5), images[rows])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such names")
def test_control_characters_in_a_root_are_escaped_in_errors_and_warnings(tmp_path):
    root = tmp_path / "a\nb\x1b[2J"
    root.mkdir()
    np.save(root / "images.npy", np.zeros((2, 8, 8, 3), np.uint8))
    with pytest.raises(ValueError, match=r"a\\nb\\x1b\[2J.*Give at most") as error:
        pf.recipe("progan/custom", root / "images.npy", limit=3)
    assert str(error.value).isprintable()

    np.save(root / "imagenet32-valid.npy", np.zeros((13_000, 32, 32, 3), np.uint8))
    with pytest.warns(UserWarning, match=r"a\\nb\\x1b\[2J.*13,000 rows") as warned:
        pf.recipe("vdvae/imagenet32", root, "test")
    assert str(warned[0].message).isprintable()
