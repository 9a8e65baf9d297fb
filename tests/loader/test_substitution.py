import warnings

import numpy as np
import pytest
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

PIXELS = random_pixels(20, 8, 8, 3)


def damaged(folder, bad):
    for row, pixels in enumerate(PIXELS):
        path = save_image(folder / str(row // 10) / f"{row:02}.png", pixels)
        if row in bad:
            path.write_bytes(path.read_bytes()[:70])
    return pf.open(folder)


def test_a_bad_row_is_an_error_at_its_own_batch(tmp_path):
    running = iter(pf.Loader(damaged(tmp_path, {9}), 4, shuffle=False))
    assert [next(running)["index"][0] for _ in range(2)] == [0, 4]
    with pytest.raises(pf.DataError, match=r'(?s)09\.png.*on_error="substitute"'):
        next(running)


@pytest.mark.filterwarnings("ignore:Row")
def test_the_substitute_is_the_same_in_every_run_and_brings_its_own_label(tmp_path):
    data, bad = damaged(tmp_path, {0, 7, 8, 15}), [0, 7, 8, 15]
    options = {"on_error": "substitute", "transforms": [pf.Normalize(), pf.Diffuse()]}
    expected = joined(pf.Loader(data, 20, threads=0, **options))
    for source, batch_size in (data, 3), (data.cache(), 7), (data.cache(), 1):
        assert_same(joined(pf.Loader(source, batch_size, threads=4, **options)), expected)

    loader = pf.Loader(data, 6, shuffle=False, on_error="substitute")
    found = joined(loader)
    assert np.flatnonzero(found["index"] != np.arange(20)).tolist() == bad
    assert not set(found["index"]) & set(bad)
    np.testing.assert_array_equal(found["image"], PIXELS[found["index"]])
    np.testing.assert_array_equal(found["label"], found["index"] // 10)
    assert_same(joined(loader), found)


def test_each_bad_row_is_reported_once(tmp_path):
    loader = pf.Loader(damaged(tmp_path, {3, 12}), 4, on_error="substitute")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            list(loader)
    messages = sorted(str(each.message) for each in caught)
    assert len(messages) == 2
    assert "12.png" in messages[0]
    assert "03.png" in messages[1]
    assert {each.filename for each in caught} == {__file__}
    assert sorted(loader.bad_rows) == [3, 12]


@pytest.mark.filterwarnings("ignore:Row")
@pytest.mark.parametrize(("bad", "limit"), [(3, 2), (1, 0), (11, None), (19, None)])
def test_too_many_bad_rows_stop_the_run(tmp_path, bad, limit):
    data = damaged(tmp_path, set(range(bad)))
    with pytest.raises(pf.DataError, match=r"Too many rows are bad.*max_bad_rows.*\.png"):
        list(pf.Loader(data, 4, on_error="substitute", max_bad_rows=limit))
    assert len(list(pf.Loader(data, 4, on_error="substitute", max_bad_rows=bad))) == 5


def test_a_dataset_without_one_good_row_is_an_error(tmp_path):
    data = damaged(tmp_path, set(range(20))).resize(4)
    with pytest.raises(pf.DataError, match="Too many rows are bad"):
        list(pf.Loader(data, 4, on_error="substitute", max_bad_rows=1000))


def test_a_file_that_cannot_be_reached_is_not_substituted(tmp_path):
    data = damaged(tmp_path, set()).resize(4)
    (tmp_path / "0" / "04.png").unlink()
    with pytest.raises(pf.DataError, match=r"Cannot read .*04\.png"):
        list(pf.Loader(data, 4, on_error="substitute"))


def test_an_image_of_another_size_is_not_substituted(tmp_path):
    save_image(tmp_path / "0" / "04b.png", random_pixels(9, 8, 3))
    with pytest.raises(pf.DataError, match=r"00\.png is 8x8, but .*04b\.png is 8x9.*resize"):
        list(pf.Loader(damaged(tmp_path, set()), 4, on_error="substitute"))
