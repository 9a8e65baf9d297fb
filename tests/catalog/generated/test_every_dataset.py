import hashlib
import pickle
from unittest import mock

import numpy as np
import pytest
from support import assert_same, joined

import pixfeed as pf
from pixfeed._catalog import generated

# Saved runs depend on these: the fingerprint, and a hash of some rows.
GOLDEN = {
    "gmm": ("beaf2be3e86a7df5", "bf6896bdbeb7f784"),
    "circle-gmm": ("cd523f815f6661c1", "1bb3eb5791338d73"),
    "stacked-mnist": ("80616ce4da7a52a9", "4f7fafdb2a07d7d4"),
    "perturbed-mnist": ("694faf0b229a8628", "9d9b475b8e998f1f"),
    "shapes": ("051b576868c0bf82", "2ecae5d27b78194c"),
    "flying-shapes": ("cdafa947bd3ee929", "dc45c05e74237253"),
    "multi-mnist": ("3729ec01a7f392d8", "d1961c001800c63a"),
    "flying-mnist": ("0531fffcc3145d8c", "d149131cc90e22f9"),
}
every_dataset = pytest.mark.parametrize("name", generated.DATASETS)


@every_dataset
def test_values_and_fingerprint_are_frozen(load, name):
    data = load(name, rows=10**12, seed=7)
    batch = data[[*range(40), 2**32, 10**12 - 1]]
    hashed = hashlib.sha256(b"".join(batch[field].tobytes() for field in sorted(batch)))
    assert (data.fingerprint, hashed.hexdigest()[:16]) == GOLDEN[name]


@every_dataset
def test_a_row_depends_on_neither_the_length_nor_its_batch(load, name):
    small, huge = load(name, rows=30), load(name, rows=10**18)
    assert (len(small), len(huge)) == (30, 10**18)
    assert_same(small[:], huge[:30])
    assert_same(small[:], joined(small[i : i + 1] for i in range(30)))
    assert_same(small[[9, 2, 9]], {field: values[[9, 2, 9]] for field, values in small[:].items()})
    assert all(len(values) == 0 for values in small[:0].values())


@every_dataset
def test_seeds_and_splits_draw_other_rows(load, name):
    variants = [{"seed": 1}, {"seed": 2}, {"seed": 1, "split": "val"}, {"seed": 1, "split": "test"}]
    datasets = [load(name, rows=20, **options) for options in variants]
    assert len({data.fingerprint for data in datasets}) == 4
    field = "point" if "gmm" in name else "image"
    rows = [frozenset(row.tobytes() for row in data[:][field]) for data in datasets]
    if name == "perturbed-mnist":  # two seeds may well invert the same digit
        assert len(set(rows)) == 4
    else:
        assert len(frozenset.union(*rows)) == sum(map(len, rows))


@every_dataset
def test_a_trillion_rows_are_split_pickled_and_loaded(load, name):
    train, _ = load(name, rows=10**12).split(0.1)
    pickled = pickle.dumps(train)
    assert len(pickled) < 20_000
    copy = pickle.loads(pickled)
    assert copy.fingerprint == train.fingerprint
    with pf.Loader(copy, 16, threads=3) as loader:
        loader.position = 10**11
        batches = iter(loader)
        batch = joined(next(batches) for _ in range(6))
    assert batch["index"].max() > 10**11
    assert_same({field: batch[field] for field in train.fields}, train[batch["index"]])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gmm", {"rows": 5, "modes": 4, "dim": 3, "extent": 2}),
        ("circle-gmm", {"modes": 4, "extent": 2}),
        ("stacked-mnist", {"digits": 5, "side_by_side": True}),
        ("perturbed-mnist", {"digits": 5}),
        ("shapes", {"objects": 2, "frames": 1, "size": 30}),
        ("flying-mnist", {"objects": 3, "frames": 5, "size": (24, 30), "digits": 5}),
    ],
)
def test_every_option_changes_the_fingerprint(load, name, changes):
    variants = [{}, *({option: value} for option, value in changes.items())]
    assert len({load(name, **{"rows": 9} | each).fingerprint for each in variants}) == len(variants)


@pytest.mark.parametrize(
    ("name", "lengths", "shape"),
    [
        ("gmm", (10_000, 10_000), (2,)),
        ("circle-gmm", (2_560, 2_560), (2,)),
        ("stacked-mnist", (160_000, 10_000), (28, 28, 3)),
        ("perturbed-mnist", (50, 20), (28, 28, 1)),
        ("shapes", (60_000, 10_000), (28, 28, 1)),
        ("flying-shapes", (50_000, 10_000), (21, 28, 28, 1)),
        ("multi-mnist", (60_000, 10_000), (48, 48, 1)),
        ("flying-mnist", (50_000, 10_000), (21, 24, 24, 1)),
    ],
)
def test_defaults(load, name, lengths, shape):
    assert (len(load(name)), len(load(name, split="test"))) == lengths
    dtype = np.float32 if "gmm" in name else np.uint8
    assert next(iter(load(name).fields.values())) == (shape, dtype)


@every_dataset
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rows": 0}, ValueError, "rows must be at least 1"),
        ({"rows": 1e6}, TypeError, "rows must be a whole number"),
        ({"rows": 10**19}, ValueError, "rows must be at most"),
        ({"seed": -1}, ValueError, "seed must be at least 0"),
        ({"split": "trian"}, ValueError, "Did you mean 'train'"),
    ],
)
def test_senseless_options(load, name, options, error, message):
    with pytest.raises(error, match=message):
        load(name, **options)


@pytest.mark.parametrize("name", [name for name in generated.DATASETS if "mnist" in name])
def test_what_is_made_of_mnist_keeps_its_terms_and_needs_its_files(mnist, name, tmp_path):
    assert mnist.load(name).license == mnist.load("mnist").license is not None
    with pytest.raises(ValueError, match="at most 10, the size of the split 'valid'"):
        mnist.load(name, split="valid", digits=11)
    with pytest.raises(pf.DataError, match="train-images-idx3-ubyte"):
        mnist.load(name, root=tmp_path)


@every_dataset
def test_cache_stores_nothing(load, name, cache_folder):
    data = load(name, rows=1000)
    assert_same(data.cache()[:9], data[:9])
    assert not (cache_folder / "rows").exists()
    assert len(load(name, rows=10**12).split(0.1)[1].cache()) == 10**11


def test_a_cache_whose_checksums_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: mock.Mock(free=10**6))
    with pytest.raises(pf.DataError, match="1,024,000 rows needs 8.19 MB"):
        pf.load("shapes", rows=1_024_000).select(slice(9)).resize(14).cache()
