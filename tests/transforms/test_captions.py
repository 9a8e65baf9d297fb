import csv
import json
import pickle
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import random_pixels, save_image

import pixfeed as pf

SCRIPTS = [
    "a café, «très» chic",
    "рыжая кошка спит",
    "一只猫在窗台上睡觉",
    "قطة نائمة",
    "बिल्ली सो रही है",
    "แมวนอนหลับ",
    "חתול ישן",
    '👩\u200d🎨 paints "𠮷", twice',
]
POEM = "one caption\nof two lines"
SEVERAL = [["a cat", "猫", POEM], [POEM], []]


def images(folder, count):
    for row in range(count):
        save_image(folder / f"{row}.png", random_pixels(5, 5, 3, seed=row))
    return folder


def sidecars(folder, captions, suffix="txt", encoding="utf-8"):
    for row, caption in enumerate(captions):
        text = json.dumps({"caption": caption}) if suffix == "json" else caption + "\n"
        (folder / f"{row}.{suffix}").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return images(folder, len(captions))


def table(folder, captions, encoding="utf-8"):
    with open(folder / "metadata.csv", "w", encoding=encoding, newline="") as file:
        rows = [(f"{row}.png", text) for row, each in enumerate(captions) for text in listed(each)]
        csv.writer(file).writerows([("file_name", "text"), *rows])
    return images(folder, len(captions))


def listed(caption):
    return [caption] if isinstance(caption, str) else caption or [""]


def json_lines(folder, captions):
    records = [{"file_name": f"{row}.png", "captions": each} for row, each in enumerate(captions)]
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, records)))
    return images(folder, len(captions))


def parquet(folder, captions):
    files = sorted(images(folder, len(captions)).iterdir())
    whole = pa.table({"image": [file.read_bytes() for file in files], "caption": captions})
    (folder := folder / "shards").mkdir()
    pq.write_table(whole[:1], folder / "0.parquet")
    pq.write_table(whole[1:], folder / "1.parquet")
    return folder


def archived(folder, suffix):
    files, path = sorted(folder.iterdir()), folder / f"shard.{suffix}"
    with tarfile.open(path, "w") if suffix == "tar" else zipfile.ZipFile(path, "w") as archive:
        for file in files:
            (archive.add if suffix == "tar" else archive.write)(file, file.name)
    return path


def apart(folder, captions, write):
    (folder / "text").mkdir()
    written = write(folder / "text", captions)
    for file in list(written.glob("*.png")):
        file.unlink()
    files = list(written.iterdir())
    image = images(folder / "images", len(captions))
    return {"image": image, "caption": files[0] if len(files) == 1 else written}


def in_memory(captions):
    return {"image": random_pixels(len(captions), 5, 5, 3), "caption": captions}


WITH_LISTS = {
    "json": lambda folder, captions: sidecars(folder, captions, "json"),
    "json in a tar": lambda folder, captions: archived(sidecars(folder, captions, "json"), "tar"),
    "jsonl": json_lines,
    "jsonl apart": lambda folder, captions: apart(folder, captions, json_lines),
    "csv": table,
    "csv apart": lambda folder, captions: apart(folder, captions, table),
    "parquet": parquet,
    "list": lambda folder, captions: in_memory(captions),
}
WITH_LINES = {
    "txt": sidecars,
    "caption": lambda folder, captions: sidecars(folder, captions, "caption"),
    "txt in a tar": lambda folder, captions: archived(sidecars(folder, captions), "tar"),
    "txt in a zip": lambda folder, captions: archived(sidecars(folder, captions), "zip"),
    "txt apart": lambda folder, captions: apart(folder, captions, sidecars),
}


def chosen(data, **options):
    """How often each row gets each caption in 300 visits."""
    transforms = [pf.ChooseCaption(**options)]
    batch = pf.Loader(data, 300 * len(data), transforms=transforms, endless=True).at(0)
    assert {type(text) for text in batch["caption"]} == {str}
    counts = [Counter() for _ in range(len(data))]
    for row, text in zip(batch["index"], batch["caption"], strict=True):
        counts[row][text] += 1
    return counts


@pytest.mark.parametrize("source", WITH_LISTS | WITH_LINES)
def test_any_script_arrives_with_its_image(tmp_path, source):
    data = pf.open((WITH_LISTS | WITH_LINES)[source](tmp_path, [*SCRIPTS, POEM]))
    batch = pf.Loader(data, 9).at(0)
    assert batch["caption"] == [[*SCRIPTS, POEM][row] for row in batch["index"]]


@pytest.mark.parametrize("write", [sidecars, table])
@pytest.mark.parametrize(
    ("encoding", "captions"),
    [
        *((name, SCRIPTS) for name in ("utf-8-sig", "utf-16", "utf-32")),
        ("utf-16-le", SCRIPTS[:1]),
        ("cp1252", SCRIPTS[:1]),
        ("cp1251", SCRIPTS[1:2]),
        ("gbk", SCRIPTS[2:3]),
        ("shift_jis", ["窓辺で眠っている猫"]),
    ],
)
def test_usual_encodings_give_the_same_text(tmp_path, write, encoding, captions):
    assert pf.open(write(tmp_path, captions, encoding=encoding))[:]["caption"] == captions


@pytest.mark.parametrize("source", WITH_LISTS)
def test_one_of_a_list_is_chosen_and_never_cut(tmp_path, source):
    data = pf.open(WITH_LISTS[source](tmp_path, SEVERAL))
    assert data[:]["caption"] == [f"a cat\n猫\n{POEM}", POEM, ""]
    first, second, third = chosen(data)
    assert set(first) == set(SEVERAL[0])
    assert min(first.values()) > 70
    assert (second, third) == ({POEM: 300}, {"": 300})


@pytest.mark.parametrize("source", WITH_LINES)
def test_one_line_of_a_text_file_is_chosen(tmp_path, source):
    data = pf.open(WITH_LINES[source](tmp_path, ["a cat \n\n猫\n", "a dog", ""]))
    assert data[0]["caption"] == "a cat \n\n猫"
    assert list(map(set, chosen(data))) == [{"a cat", "猫"}, {"a dog"}, {""}]


def test_nulls_in_a_parquet_list_are_no_captions(tmp_path):
    data = pf.open(parquet(tmp_path, [["a", None, "b"], None, [None], ["c"]]))
    assert list(map(set, chosen(data))) == [{"a", "b"}, {""}, {""}, {"c"}]


def test_rows_that_only_may_mean_one_image_are_refused(tmp_path):
    (images(tmp_path, 1) / "metadata.csv").write_text("file_name,text\n0.png,a\n0,b\n")
    with pytest.raises(pf.DataError, match="two captions, 'a' and, in line 3"):
        pf.open(tmp_path)


def test_a_separator_splits_any_text():
    data = pf.open(in_memory([POEM, ["a\nb", "c"]]))
    assert list(map(set, chosen(data, separator="\n"))) == [set(POEM.split("\n")), set("abc")]


def test_choices_survive_views_joins_pickling_and_other_transforms():
    data = pf.open(in_memory(SEVERAL))
    data = pickle.loads(pickle.dumps(pf.concat([data.select([0]), data.resize(5)]).cache()))
    transforms = [lambda batch, rng: pickle.loads(pickle.dumps(batch)), pf.ChooseCaption()]
    batch = pf.Loader(data, 200, transforms=transforms, endless=True).at(0)
    assert set(batch["caption"]) == {"a cat", "猫", POEM, ""}


def test_draws_are_the_same_in_any_batch_and_differ_by_seed():
    data = pf.open(in_memory([list("abcdef")] * 5))

    def captions(size, seed=0):
        transforms = [pf.ChooseCaption(), pf.DropCaption(0.3)]
        loader = pf.Loader(data, size, transforms=transforms, endless=True, seed=seed)
        return [text for start in range(0, 60, size) for text in loader.at(start)["caption"]]

    assert captions(60) == captions(4) != captions(60, seed=1)


@pytest.mark.parametrize("p", [0, 0.1, 1])
def test_a_share_of_captions_is_emptied(p):
    data = pf.open(in_memory(SCRIPTS))
    batch = pf.Loader(data, 4000, transforms=[pf.DropCaption(p)], endless=True).at(0)
    pairs = zip(batch["index"], batch["caption"], strict=True)
    assert all(text in ("", SCRIPTS[row]) for row, text in pairs)
    assert batch["caption"].count("") == pytest.approx(4000 * p, abs=70 * (p == 0.1))


@pytest.mark.parametrize("empty", [0, np.arange(6.0).reshape(2, 3)])
def test_an_encoded_caption_is_dropped_where_its_text_would_be(empty):
    embeddings = np.random.default_rng(0).normal(size=(8, 2, 3)).astype(np.float32)
    data = pf.open(in_memory(SCRIPTS))
    encoded = pf.open({"image": data, "caption": embeddings})
    text = pf.Loader(data, 8, transforms=[pf.DropCaption(0.5)]).at(0)
    batch = pf.Loader(encoded, 8, transforms=[pf.DropCaption(0.5, empty=empty)]).at(0)
    dropped = np.array(text["caption"]) == ""
    assert 0 < dropped.sum() < 8
    expected = np.where(dropped[:, None, None], np.float32(empty), embeddings[batch["index"]])
    np.testing.assert_array_equal(batch["caption"], expected, strict=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pf.DropCaption(1.5), "between 0 and 1"),
        (lambda: pf.DropCaption(empty=""), "array of numbers"),
        (lambda: pf.DropCaption(empty=0), "is text"),
        (lambda: pf.DropCaption(field="image"), "is pixels"),
        (lambda: pf.DropCaption(field="text"), "needs the field 'text'"),
        (lambda: pf.DropCaption(field="vector"), r"needs empty=.*shape \(4,\)\."),
        (lambda: pf.DropCaption(field="vector", empty=np.ones(3)), r"not \(3,\)"),
        (lambda: pf.ChooseCaption(field="vector"), "needs text"),
        (lambda: pf.ChooseCaption(separator=""), "separator must be text"),
    ],
)
def test_misuse_is_refused(make, message):
    data = pf.open(in_memory(["a", "b"]) | {"vector": np.ones((2, 4), np.float32)})
    with pytest.raises((ValueError, TypeError), match=message):
        pf.Loader(data, 2, transforms=[make()]).at(0)
