import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

SIZES = [(8, 8), (4, 16), (16, 4)]
TRANSFORMS = [pf.Flip(), pf.Normalize()]


def labelled(labels, seed=0, **more):
    return pf.open(
        {"image": random_pixels(len(labels), 5, 6, 3, seed=seed), "label": np.array(labels)} | more
    )


def folder(path, sizes):
    for row, size in enumerate(sizes):
        save_image(path / f"{row}.png", random_pixels(*size, 3, seed=row + len(sizes)))
    return pf.open(path)


def assert_rows_of(data, parts, **options):
    """A Loader gives each row once, as its own part does."""
    rows = [part[row]["image"] for part in parts for row in range(len(part))]
    batches = list(pf.Loader(data, 3, **options))
    assert sorted(row for batch in batches for row in batch["index"]) == list(range(len(rows)))
    for batch in batches:
        np.testing.assert_array_equal(batch["image"], [rows[row] for row in batch["index"]])
    return batches


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["whole", "slice", "list", "split", "empty"]), max_size=4))
def test_parts_and_their_views_equal_one_array(views):
    parts = []
    for seed, view in enumerate(["whole", *views]):
        part = labelled(np.arange(6) + 10 * seed, seed, caption=list(f"{seed}abcde"))
        rows = {"slice": slice(None, None, -2), "list": [5, 5, 0], "empty": []}.get(view)
        part = part.split(2)[0] if view == "split" else part
        parts.append(part if rows is None else part.select(rows))
    data, whole = pf.concat(parts), pf.open(joined(part[:] for part in parts if len(part)))
    assert data.fields == whole.fields
    for transforms in [], TRANSFORMS:
        found, expected = (pf.Loader(each, 5, transforms=transforms) for each in (data, whole))
        assert_same(joined(found), joined(expected))
    assert_same(pf.concat([data.split(1)[0], data])[-len(data) :], whole[:])


def test_mapped_strided_cached_and_encoded_parts_mix(tmp_path):
    np.save(tmp_path / "rows.npy", random_pixels(4, 8, 8, 3))
    files = folder(tmp_path / "files", [(8, 8)] * 3)
    parts = [
        pf.open(tmp_path / "rows.npy"),
        pf.open(random_pixels(2, 3, 8, 8)),
        pf.open(random_pixels(10, 8, 8, 3)[::-2]),
        files.cache().select([2, 0]),
        files,
    ]
    for chosen in parts, [parts[0], parts[3]], [parts[0], parts[2]], parts[::-1]:
        data = pf.concat(chosen)
        assert data.fields["image"].shape == (8, 8, 3)
        for each in data, data.cache(), pickle.loads(pickle.dumps(data)):
            assert_rows_of(each, chosen)


def test_the_fingerprint_covers_the_parts_and_their_order_but_not_their_caches(tmp_path):
    one, other = folder(tmp_path, [(8, 8)] * 3), pf.open(random_pixels(3, 8, 8, 3))
    lists = [one, other], [other, one], [one, other.select([0, 2, 1])], [one]
    assert len({pf.concat(parts).fingerprint for parts in lists}) == 4
    assert pf.concat([one.cache(), other]).fingerprint == pf.concat([one, other]).fingerprint


def test_classes_are_matched_by_name():
    first, second = labelled(["dog", "cat", "dog"]), labelled(["ant", "dog", "eel"])
    data = pf.concat([first, second.select([2, 1, 0])])
    assert data.classes == ["cat", "dog", "ant", "eel"]
    assert data[:]["label"].tolist() == [1, 0, 1, 3, 1, 2]


def test_numbered_classes_keep_their_numbers():
    data = pf.concat([labelled(["0", "1"]), labelled(["3", "1"])])
    assert (data[:]["label"].tolist(), data.classes) == ([0, 1, 3, 1], ["0", "1", "2", "3"])
    assert pf.concat([labelled(["0", "1"]), labelled([7])]).classes is None


def test_named_and_unnamed_labels_are_not_mixed():
    with pytest.raises(pf.DataError, match=r"part 1 .* no class names"):
        pf.concat([labelled(["cat"]), labelled([0])])


def test_a_missing_field_is_refused_until_it_is_left_out():
    parts = [labelled([0], caption=["a"]), labelled([1])]
    with pytest.raises(pf.DataError, match=r"'caption' in part 1 .*fields=\['image', 'label'\]"):
        pf.concat(parts)
    assert list(pf.concat(parts, fields=["image"]).fields) == ["image"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (np.zeros((2, 5, 6, 3), np.float32), r"uint8 \(5, 6, 3\) in part 0 .* float32"),
        (np.zeros((2, 5, 6, 3), np.uint16), "uint16"),
        (np.zeros((2, 5, 6, 1), np.uint8), r"\(5, 6, 1\) in part 1"),
        (np.zeros((2, 7, 5, 6, 1), np.uint8), r"\(7, 5, 6, 1\)"),
    ],
)
def test_images_of_another_scale_or_form_are_refused(other, message):
    with pytest.raises(pf.DataError, match=message):
        pf.concat([pf.open(random_pixels(2, 5, 6, 3)), pf.open(other)])


def test_whole_numbers_are_widened():
    masks = np.full((1, 5, 6, 1), 7, np.uint8), np.full((1, 5, 6, 1), 300, np.uint16)
    data = pf.concat([labelled([0], mask=mask) for mask in masks])
    for each in data, data.resize(4):
        assert each[[1, 0, 1]]["mask"][:, 0, 0, 0].tolist() == [300, 7, 300]


def test_parts_of_other_sizes_need_a_resize(tmp_path):
    parts = [pf.open(random_pixels(2, 9, 7, 3)), pf.open(random_pixels(2, 6, 6, 3))]
    parts.append(folder(tmp_path, SIZES))
    data = pf.concat(parts)
    assert data[3]["image"].shape == (6, 6, 3)
    with pytest.raises(pf.DataError, match=r"\(part 0\) is 7x9, but .*\(part 1\) is 6x6.*resize"):
        data[:]
    assert_rows_of(data.resize(5), [part.resize(5) for part in parts])
    assert_rows_of(data.resize(SIZES), [part.resize(SIZES) for part in parts])


def test_parts_share_the_buckets_of_one_size(tmp_path):
    first = folder(tmp_path / "a", [(8, 8), (4, 16), (9, 9)]).resize(SIZES[:2]).cache()
    second = folder(tmp_path / "b", [(16, 4), (8, 8), (5, 5)]).resize(SIZES[::2]).select([1, 0])
    parts = [first, second, pf.open(random_pixels(1, 16, 4, 3), axes="NHWC")]
    data = pf.concat(parts)
    for each in data, data.cache():
        shapes = sorted(batch["image"].shape[:3] for batch in assert_rows_of(each, parts))
        assert shapes == [(1, 4, 16), (2, 16, 4), (3, 8, 8)]
    with pytest.raises(pf.DataError, match="batches them by size"):
        data[[0, 4]]
    with pytest.raises(pf.DataError, match="of any size in part 1"):
        pf.concat([first, pf.open(tmp_path / "b")])


@pytest.mark.parametrize("size", [4, SIZES])
def test_parts_keep_their_margins_for_a_random_crop(tmp_path, size):
    whole = folder(tmp_path, [(8, 11), (4, 22), (12, 8), (5, 30)])
    data = whole.resize(size, "random", conditioning=True)
    parts = pf.concat([data.select([0, 1]).cache(), data.select([2, 3])])
    expected = list(pf.Loader(data, 2, transforms=[pf.RandomCrop()]))
    for each in parts, parts.cache():
        found = pf.Loader(each, 2, transforms=[pf.RandomCrop()])
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)
    with pytest.raises(pf.DataError, match='crop="random"'):
        pf.concat([data, whole.resize(size, conditioning=True)])


def test_a_bad_row_is_named_and_can_be_substituted(tmp_path):
    folder(tmp_path, [(8, 8)] * 3)
    (tmp_path / "1.png").write_bytes(b"")
    data = pf.concat([pf.open(random_pixels(3, 8, 8, 3)), pf.open(tmp_path)])
    with pytest.raises(pf.DataError, match=r"decode .*1\.png"):
        data[:]
    with pytest.warns(UserWarning, match="Row 4 is replaced"):
        assert 4 not in pf.Loader(data, 6, on_error="substitute").at(0)["index"]


def test_no_clip_spans_two_parts(tmp_path):
    parts = [folder(tmp_path / name, [(8, 8)] * n) for name, n in (("a", 3), ("b", 4))]
    assert_same(pf.concat(parts).clips(2)[:], joined(part.clips(2)[:] for part in parts))


def test_levels_of_a_concat_are_those_of_its_rows():
    pixels = random_pixels(6, 8, 8, 3)
    data = pf.concat([pf.open(pixels[:2]), pf.open(pixels[2:])])
    assert_same(*(pf.Loader(d, 6, plan=pf.Progressive(1.5)).at(0) for d in (data, pf.open(pixels))))


@pytest.mark.parametrize(
    ("parts", "message"),
    [([], "at least one"), (labelled([0]), "list of datasets"), (["a.npy"], r"pf\.open")],
)
def test_only_a_list_of_datasets_is_taken(parts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pf.concat(parts)


def halve(pixels):
    mean = pixels[:, ::2, ::2].astype(np.float32)
    return mean, np.ones_like(mean)


@pytest.mark.parametrize("size", [8, SIZES])
def test_encoded_parts_equal_an_encoded_concat(tmp_path, size):
    parts = [folder(tmp_path / "a", SIZES[:2]), folder(tmp_path / "b", SIZES * 2)]
    options = {"key": "halve", "mirrors": True, "axes": "NHWC"}
    before = pf.concat([part.resize(size).encode(halve, **options) for part in parts])
    after = pf.concat(parts).resize(size).encode(halve, **options)
    assert before.fields == after.fields
    found, expected = (
        pf.Loader(data, 3, plan=pf.Weighted(repeats=[3, 1]), transforms=[pf.Flip(), pf.FlowMatch()])
        for data in (before, after)
    )
    for one, other in zip(found, expected, strict=True):
        assert_same(one, other)


def test_encoded_captions_need_one_encoder():
    def encoded(offset, caption):
        def lengths(texts):
            return np.array([[len(text) + offset, 1] for text in texts], np.float32)

        return labelled([0], caption=[caption]).encode(lengths, key=str(offset), field="caption")

    data = pf.concat([encoded(5, "a"), encoded(5, "abc")])
    assert data[:]["caption"].tolist() == [[6, 1], [8, 1]]
    dropped = pf.Loader(data, 2, transforms=[pf.DropCaption(1)]).at(0)
    assert dropped["caption"].tolist() == [[5, 1], [5, 1]]
    with pytest.raises(pf.DataError, match="encoded otherwise"):
        pf.concat([encoded(5, "a"), encoded(9, "a")])


def test_random_crops_of_two_sizes_are_refused():
    with pytest.raises(pf.DataError, match="no later resize can mend"):
        pf.concat([labelled([0]).resize(side, "random") for side in (3, 4)])


def quartered(data, **options):
    return data.encode(lambda pixels: pixels[:, ::4, ::4] / 2, key="4", axes="NHWC", **options)


def test_latents_of_one_size_share_the_bucket_of_their_images(tmp_path):
    data = folder(tmp_path, [(8, 8), (4, 16), (16, 4)])
    mixed = pf.concat([quartered(data.resize(size)) for size in (SIZES, 8, 32)])
    batches = list(pf.Loader(mixed, 9))
    shapes = sorted(batch["image"].shape[:3] for batch in batches)
    assert shapes == [(1, 1, 4), (1, 4, 1), (3, 8, 8), (4, 2, 2)]
    for batch in batches:
        np.testing.assert_array_equal(batch["image"], mixed[batch["index"]]["image"])


def test_unlike_latents_are_described_as_they_are_seen():
    small, large = (labelled([0, 1]).resize(side) for side in (8, 16))
    with pytest.raises(pf.DataError, match=r"\(2, 2, 3\), with mirrors .*, without mirrors"):
        pf.concat([quartered(small, mirrors=True), quartered(small)])
    mixed = pf.concat([quartered(small), quartered(large)])
    for call in mixed.cache, lambda: mixed[:]:
        with pytest.raises(pf.DataError, match="before encode"):
            call()
