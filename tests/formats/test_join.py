import pickle

import numpy as np
import pytest
from PIL import Image
from support import assert_same, random_pixels, save_image

import pixfeed as pf
from pixfeed._dataset.dataset import Dataset, table_of

PIXELS, IDS = random_pixels(4, 12, 16, 3), random_pixels(4, 12, 16, 1) // 64 * 7
STEMS = ["a", "a.c2c", "c", "d"]  # "a.c2c.png" sorts before "a.png", but after "a.BMP"


@pytest.fixture
def pairs(tmp_path):
    for stem, pixels, ids in zip(STEMS, PIXELS, IDS, strict=True):
        save_image(tmp_path / "photos" / f"{stem}.BMP", pixels)
        save_image(tmp_path / "masks" / f"{stem}.png", ids)
    return {"image": tmp_path / "photos", "mask": tmp_path / "masks"}


def test_files_are_joined_by_stem(pairs):
    data = pf.open(pairs)
    for each in data, data.cache(), pickle.loads(pickle.dumps(data)):
        assert_same(each[:], {"image": PIXELS, "mask": IDS})


def test_a_mask_gets_its_images_crop_and_flip_and_no_new_ids(pairs):
    data = pf.open(pairs).resize(5)
    [batch] = pf.Loader(data, 4, shuffle=False, transforms=[pf.Flip(p=1), pf.Normalize()])
    for found, ids in zip(batch["mask"], IDS, strict=True):
        expected = Image.fromarray(ids[..., 0]).crop((2, 0, 14, 12)).resize((5, 5), Image.NEAREST)
        np.testing.assert_array_equal(found[..., 0], np.asarray(expected)[:, ::-1], strict=True)


def test_a_second_image_is_scaled_unless_it_is_named_a_mask(pairs):
    def dtype(**options):
        data = pf.open({"image": pairs["image"], "edges": pairs["mask"]}, **options)
        return pf.Loader(data, 4, transforms=[pf.Normalize()]).at(0)["edges"].dtype

    assert (dtype(), dtype(masks=["edges"])) == (np.float32, np.uint8)


@pytest.mark.parametrize(
    ("removed", "named"), [("masks/c.png", "c.BMP"), ("photos/c.BMP", "c.png")]
)
def test_a_file_without_its_partner_is_named(pairs, tmp_path, removed, named):
    (tmp_path / removed).unlink()
    with pytest.raises(pf.DataError, match=f"{named} in .* has no partner"):
        pf.open(pairs)


def test_two_files_of_one_stem_are_ambiguous(pairs):
    save_image(pairs["mask"] / "c.bmp", IDS[0])
    with pytest.raises(pf.DataError, match="same stem"):
        pf.open(pairs)


def test_folders_tell_equal_stems_apart_and_splits_apply_to_all(tmp_path):
    for row, folder in enumerate(["train/x", "train/y", "val/x", "val/y"]):
        save_image(tmp_path / "a" / folder / "0.png", PIXELS[row])
        save_image(tmp_path / "b" / folder / "0.png", 255 - PIXELS[row])
    data = pf.open(
        {"image": tmp_path / "a", "other": tmp_path / "b", "label": tmp_path / "a"}, "valid"
    )
    assert_same(data[:], {"image": PIXELS[2:], "other": 255 - PIXELS[2:], "label": np.arange(2)})
    assert data.classes == ["x", "y"]


def test_a_table_and_a_folder_of_texts_are_joined_by_stem(pairs, tmp_path):
    (tmp_path / "kinds.csv").write_text(
        "file_name;Kind\nd.jpg;dog\nc;cat\na.c2c;cat\nx\\a.png;dog\n"
    )
    (tmp_path / "texts").mkdir()
    for stem in STEMS:
        (tmp_path / "texts" / f"{stem}.txt").write_text(f"About {stem}\n")
    sources = pairs | {"label": tmp_path / "kinds.csv", "caption": tmp_path / "texts"}
    data = pf.open(sources, label="kind")
    assert (data[:]["label"].tolist(), data.classes) == ([1, 0, 0, 1], ["cat", "dog"])
    assert data[:]["caption"] == [f"About {stem}" for stem in STEMS]
    with pytest.raises(pf.DataError, match="needs the columns file_name and label"):
        pf.open(sources)
    (tmp_path / "kinds.csv").write_text("file_name,label\na,1\nc,2\nd,3\n")
    with pytest.raises(pf.DataError, match=r"a\.c2c\.BMP in .* has no partner in .*kinds\.csv"):
        pf.open(sources)


def test_arrays_lists_and_views_are_joined_by_row(pairs, tmp_path):
    np.save(tmp_path / "labels.npy", np.array([3, 1, 2, 0], np.uint8))
    backwards = pf.open(PIXELS).select(slice(None, None, -1))
    sources = {"label": tmp_path / "labels.npy", "caption": list("wxyz"), "other": backwards}
    row = pf.open(pairs | sources | {"score": [0.5, 1.5, 2.5, 3.5]})[1]
    assert (row["label"], row["label"].dtype, row["caption"], row["score"]) == (
        1,
        np.int64,
        "x",
        1.5,
    )
    np.testing.assert_array_equal(row["other"], PIXELS[2])


def test_words_as_labels_become_classes():
    data = pf.open({"image": PIXELS, "label": np.array(["dog", "cat", "dog", "ant"])})
    assert (data[:]["label"].tolist(), data.classes) == ([2, 1, 2, 0], ["ant", "cat", "dog"])


def test_sources_of_different_lengths_are_named_with_both(pairs):
    with pytest.raises(pf.DataError, match="'image' has 4 rows .* 'label' has 3"):
        pf.open(pairs | {"label": [0, 1, 2]})


def test_a_table_from_a_spreadsheet_is_joined_too(pairs, tmp_path):
    text = "My labels\r\nFile Name;Label\r\nD.bmp;3,0\r\nx\\C.BMP;2\r\nA.c2c.bmp;1\r\na.bmp;0\r\n"
    (tmp_path / "labels.csv").write_bytes((text + "\r\nTotal;6\r\n").encode("utf-16"))
    data = pf.open({"image": pairs["image"], "label": tmp_path / "labels.csv"})
    assert_same(data[:], {"image": PIXELS, "label": np.arange(4)})


@pytest.mark.parametrize("field", ["label", "masks"])
def test_images_as_labels_are_masks(pairs, field):
    assert_same(
        pf.open({"image": pairs["image"], field: pairs["mask"]})[:], {"image": PIXELS, field: IDS}
    )


@pytest.mark.parametrize("plain_convert", [False, True])
def test_a_mask_is_turned_only_if_its_image_is(tmp_path, plain_convert):
    exif = Image.Exif()
    exif[0x0112] = 3
    save_image(tmp_path / "a.png", IDS[0], exif=exif)
    save_image(tmp_path / "a.mask.png", IDS[0], exif=exif)
    row = pf.open(tmp_path, mode="L", plain_convert=plain_convert)[0]
    assert np.array_equal(row["image"], row["mask"])


def test_a_list_of_names_gives_labels():
    data = pf.open({"image": PIXELS, "label": ["dog", "cat", "dog", "cat"]})
    assert (data.classes, data[:]["label"].tolist()) == (["cat", "dog"], [1, 0, 1, 0])


@pytest.mark.parametrize("field", ["label", "caption"])
@pytest.mark.parametrize("gap", [None, float("nan")])
def test_a_gap_in_a_list_is_no_word(field, gap):
    with pytest.raises(pf.DataError, match=f"Row 2 of '{field}' is {gap}"):
        pf.open({"image": PIXELS, field: ["a", "b", gap, "a"]})


def test_embeddings_are_not_resized_as_images(pairs):
    text, depth = random_pixels(4, 7, 20).astype("f2"), random_pixels(4, 6, 8)
    rows = pf.open({"text": text, "image": pairs["image"], "depth": depth}).resize(4)[:]
    assert np.array_equal(rows["text"], text)
    assert rows["depth"].shape == (4, 4, 4, 1)


def test_axes_suit_a_mask_without_channels():
    data = pf.open({"image": PIXELS.transpose(0, 3, 1, 2), "mask": IDS[..., 0]}, axes="NCHW")
    assert_same(data[:], {"image": PIXELS, "mask": IDS})


def test_a_column_of_labels_is_classes_as_in_a_file():
    data = pf.open({"image": PIXELS, "label": np.uint8([[1], [2], [3], [4]])}, label_offset=-1)
    assert_same(data[:], {"image": PIXELS, "label": np.arange(4)})


def test_joined_folders_of_frames_make_clips(tmp_path):
    for frame, number in enumerate([8, 9, 10, 11]):
        save_image(tmp_path / "frames" / f"{number}.png", PIXELS[frame])
        save_image(tmp_path / "masks" / f"{number}.png", IDS[frame])
    clips = pf.open({"image": tmp_path / "frames", "mask": tmp_path / "masks"}).clips(4)
    assert_same(clips[0], {"image": PIXELS, "mask": IDS})


def test_a_file_of_words_gives_labels_that_agree_between_splits(tmp_path):
    np.savez(tmp_path / "y.npz", y_train=["a", "b", "c"], y_test=["c", "a", "c", "c"])
    data = pf.open({"image": PIXELS, "label": tmp_path / "y.npz"}, "test")
    assert (data.classes, data[:]["label"].tolist()) == (["a", "b", "c"], [2, 0, 2, 2])


@pytest.mark.parametrize(
    ("labels", "problem"),
    [(["2", "2", "", "10"], "Row 2 of 'label' is empty"), (np.full(4, 2**64 - 1, "u8"), "int64")],
)
def test_labels_that_would_pass_for_others(labels, problem):
    with pytest.raises(pf.DataError, match=problem):
        pf.open({"image": PIXELS, "label": labels})


def test_a_dataset_of_images_is_no_mask(pairs):
    with pytest.raises(pf.DataError, match="'mask' would be scaled and blended"):
        pf.open(pairs | {"mask": pf.open(pairs["mask"])})
    data = pf.open(pairs | {"mask": pf.open(pairs["mask"], masks=["image"])})
    assert_same(data.resize(5)[:], pf.open(pairs).resize(5)[:])


def test_a_dataset_without_rows_gives_the_right_field():
    empty = pf.open({"image": PIXELS, "label": range(4)}).select([])
    once = pf.open({"image": empty, "label": empty})
    assert pf.open({"image": once, "label": once}).fields == empty.fields


@pytest.mark.parametrize(("rows", "second"), [(slice(None), {4, 5}), ([1, 0, 5], {2})])
def test_a_concat_keeps_its_parts(rows, second):
    data = pf.concat([pf.open(PIXELS), pf.open(PIXELS[:2])]).select(rows)
    data = pf.open({"score": range(len(data)), "image": data})
    assert set(pf.Loader(data, 3, plan=pf.Weighted([0, 1])).at(0)["index"]) == second


def test_mingled_parts_are_not_mistaken_for_others():
    data = pf.open({"image": pf.concat([pf.open(PIXELS)] * 2).select([7, 0, 6])})
    with pytest.raises(ValueError, match="Weighted needs groups"):
        pf.Loader(data, 3, plan=pf.Weighted([0, 1]))


def test_the_terms_of_the_sources_are_kept():
    table = table_of(pf.open(PIXELS))
    data = Dataset(table.replace(origin=table.origin._replace(license="CC0", citation="A title")))
    both = pf.open({"image": data, "other": data, "label": range(4)})
    assert (both.license, both.citation) == ("CC0", "A title")


def test_a_split_that_no_source_could_have_is_refused():
    with pytest.raises(pf.DataError, match="no split 'test'"):
        pf.open({"image": pf.open(PIXELS), "other": PIXELS, "caption": list("abcd")}, "test")


def test_a_file_without_images_gives_the_array_that_is_named(tmp_path):
    path = tmp_path / "about.npz"
    np.savez(path, fine=[3, 2, 1, 0], coarse=[1, 1, 0, 0], coarse_names=["a", "b"], text=[*"wxyz"])
    data = pf.open({"image": PIXELS, "label": path, "caption": path, "fine": path}, label="coarse")
    row = data[0]
    assert (row["label"], row["fine"], row["caption"], data.classes) == (1, 3, "w", ["a", "b"])
    for label in None, "other":
        with pytest.raises(pf.DataError, match="Choose with label= among 'fine'"):
            pf.open({"image": PIXELS, "label": path}, label=label)
    with pytest.raises(pf.DataError, match="no array 'score'. Name the field after one of"):
        pf.open({"image": PIXELS, "score": path})


def test_labels_are_chosen_within_a_split(tmp_path):
    np.savez(tmp_path / "y.npz", y_train=[0], ids_train=[1], y_test=[2] * 4, ids_test=[3] * 4)
    sources = {"image": PIXELS, "label": tmp_path / "y.npz"}
    assert [pf.open(sources, "test", label=key)[0]["label"] for key in (None, "ids")] == [2, 3]


@pytest.mark.parametrize("half", [0xD800, 0xDCFF])
def test_text_that_is_not_unicode_is_named(tmp_path, half):
    texts = ["a", f"b{chr(half)}c", "d", "e"]
    np.save(tmp_path / "texts.npy", texts)
    for source in texts, [[text, "f"] for text in texts], tmp_path / "texts.npy":
        with pytest.raises(pf.DataError, match="is not Unicode"):
            pf.open({"image": PIXELS, "caption": source})
