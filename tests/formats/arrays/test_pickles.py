import collections
import copyreg
import gzip
import os
import pickle
import struct

import numpy as np
import pytest
from support import assert_same, random_pixels

import pixfeed as pf

X = random_pixels(4, 5, 6, 3)
Y = np.arange(4)


def opened(tmp_path, content, **options):
    (tmp_path / "a.pkl").write_bytes(content)
    return pf.open(tmp_path / "a.pkl", **options)[:]


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(
    "array",
    [
        X,
        np.asfortranarray(X),
        X.astype(">f4"),
        X.transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1),
    ],
)
def test_every_protocol_and_order(tmp_path, protocol, array):
    got = opened(tmp_path, pickle.dumps({"x": array, "y": Y.tolist(), "note": "hi"}, protocol))
    assert_same(got, {"image": array.astype(array.dtype.name), "label": Y})


@pytest.mark.parametrize(
    "content",
    [
        (X, Y),
        {b"images": list(X), b"labels": list(Y)},
        collections.OrderedDict(x=X, y=[[y] for y in range(4)]),
        {"train": {"x": X, "y": np.array(list("0123"), object)}},
        {"train": (X, Y)},
    ],
)
def test_other_arrangements(tmp_path, content):
    assert_same(opened(tmp_path, gzip.compress(pickle.dumps(content))), {"image": X, "label": Y})


def test_python_2(tmp_path):
    content = (
        b"\x80\x02}q\x01U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U"
        b"\x01b\x87R(K\x01K\x04M\xc0\x00\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ"
        b"\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x03\x00\x00%stbs."
    ) % random_pixels(768).tobytes()
    planes = random_pixels(768).reshape(4, 3, 8, 8)
    assert_same(opened(tmp_path, content), {"image": planes.transpose(0, 2, 3, 1)})


def test_it_is_unpickled_once(tmp_path, monkeypatch):
    opened(tmp_path, pickle.dumps(X))
    monkeypatch.delattr("pixfeed._formats.arrays.pickles.unpickle_arrays")
    assert_same(pf.open(tmp_path / "a.pkl")[:], {"image": X})


def test_nothing_outside_the_list_is_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pf.DataError, match=r"a.pkl is a pickle that would run \w+.mkdir"):
        opened(tmp_path, pickle.dumps({"x": X, "other": MakesFolder()}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "call",
    [
        b"cos\nmkdir\n(V%s\ntR",
        b"(V%s\nios\nmkdir\n",
        b"(cos\nmkdir\nV%s\no",
        b"Vos\nVmkdir\n\x93V%s\n\x85R",
        b"\x82\xf0V%s\n\x85R",
    ],
)
def test_no_way_of_naming_a_function_runs_it(tmp_path, call, monkeypatch):
    monkeypatch.setitem(copyreg._extension_cache, 0xF0, os.mkdir)  # as after an earlier pickle
    with pytest.raises(pf.DataError, match="would run"):
        opened(tmp_path, b"\x80\x04](" + call % bytes(tmp_path / "made") + b"e.")
    assert not (tmp_path / "made").exists()


def test_sets_and_keys_that_are_no_text_are_passed_over(tmp_path):
    content = {"x": X, "seen": {1, 2}, "kept": frozenset("ab"), (1, 2): Y, 3: Y}
    assert_same(opened(tmp_path, pickle.dumps(content, 4)), {"image": X})


@pytest.mark.parametrize(
    "rest",
    [
        pickle.BYTEARRAY8 + struct.pack("<Q", 1 << 40),
        pickle.BINBYTES8 + struct.pack("<Q", 1 << 40),
        pickle.LONG_BINPUT + b"\xff\xff\xff\x7f",
    ],
)
def test_a_claimed_size_is_not_allocated(tmp_path, rest):
    with pytest.raises(pf.DataError, match="cut off or damaged") as error:
        opened(tmp_path, b"\x80\x05}" + rest)
    assert isinstance(error.value.__cause__, EOFError)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_any_cut_or_damaged_byte_opens_or_gives_a_data_error(tmp_path):
    content = pickle.dumps({"x": X[:2, :2, :2, 0], "y": [0, 1]}, 3)
    for place in range(4, len(content)):
        (tmp_path / f"cut{place}").write_bytes(content[:place])
        with pytest.raises(pf.DataError, match=f"cut{place}"):
            pf.open(tmp_path / f"cut{place}")
        path = tmp_path / str(place)
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        try:
            data = pf.open(path)
        except pf.DataError:
            continue
        assert data[:]["image"].size == 8
