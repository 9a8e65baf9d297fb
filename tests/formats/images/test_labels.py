"""Labels and captions from tables and sidecars."""

import json

import numpy as np
import pytest

import pixfeed as pf
from pixfeed._formats.images.table import read_list
from pixfeed._formats.images.text import decode_text

IMAGES = {"p/a.png": 1, "p/b.png": 2, "q/é.png": 3}
CSV = 'file_name,label,text\np/a.png,3,"A café, at night"\np/b.png,0,two\nq/é.png,12,Straße\n'
EXPECTED = {
    "image": [1, 2, 3],
    "label": [3, 0, 12],
    "caption": ["A café, at night", "two", "Straße"],
}
RECORDS = [
    {"file_name": name, "label": label, "caption": text}
    for name, label, text in zip(IMAGES, EXPECTED["label"], EXPECTED["caption"], strict=True)
]
JSONL = "\n".join(map(json.dumps, RECORDS))


@pytest.mark.parametrize(("name", "table"), [("metadata.csv", CSV), ("metadata.jsonl", JSONL)])
def test_a_table_overrules_folders(pack, rows, name, table):
    data = pf.open(pack({f"w/{path}": each for path, each in (IMAGES | {name: table}).items()}))
    assert rows(data) == EXPECTED
    assert data.classes is None
    assert "ignored" not in repr(data)


SAVED = {
    **{e: CSV.encode(e) for e in ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "cp1252"]},
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    **{
        name: CSV.replace(",", s).replace(f"{s} at", ", at")
        for name, s in [("semi", ";"), ("tab", "\t")]
    },
    "sep line": "sep=,\n" + CSV,
    "title": 'Image labels, "final\nimage\n,,\n' + CSV,
    "export details": "File:,labels.xlsx\nImage,Annotations,\n" + CSV,
    "blank rows": CSV.replace("\n", "\n,,\n  \n"),
    "header": CSV.replace("file_name,label,text", "File Name , LABEL,Text "),
    "empty column": CSV.replace("\n", ",\n"),
    "floats": CSV.replace(",3,", ",3.0,").replace(",12,", ",1.2E+01,").replace(",0,", ',"0,0",'),
    "backslashes": CSV.replace("p/", ".\\p\\"),
    "absolute": CSV.replace("p/", "C:\\Users\\me\\p\\"),
    "bare names": CSV.replace("p/", "").replace(".png", ""),
    "upper case": CSV.replace("a.png", "A.PNG"),
    "decomposed": CSV.replace("é", "e\u0301"),
    "padded": CSV.replace("two", "two\0\0") + "\0" * 300,
    "totals": CSV + "Total,15,\n",
    "repeated row": CSV + "p/b.png,0.0,two\n",
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(write, rows, how):
    assert rows(pf.open(write("set", IMAGES | {"Metadata.CSV": SAVED[how]}))) == EXPECTED


@pytest.mark.parametrize(
    "table",
    [
        json.dumps(RECORDS, indent=2),
        "// mine\r\n" + JSONL.replace("\n", ",\r\n\r\n"),
        JSONL.replace("3", '"3.0"'),
        JSONL.replace("caption", "Caption", 1),
    ],
    ids=["array", "commas", "strings", "keys"],
)
def test_json_lines_read_the_same_however_they_were_saved(write, rows, table):
    assert rows(pf.open(write("set", IMAGES | {"metadata.jsonl": table}))) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "“Größe” … à côté, 20 °C"),
        ("cp1251", "Кошка сидит на окне"),
        ("cp932", "窓の外を見ている猫"),
        ("gbk", "一只猫坐在窗台上"),
        ("cp949", "고양이가 창문 앞에 앉아서 바깥을 조용히 보고 있다"),
    ],
)
def test_windows_code_pages(encoding, text):
    assert decode_text(f"a.png,{text}".encode(encoding), "x") == f"a.png,{text}"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CSV.replace("p/b.png,0,two\n", ""), "1 of 3.*b.png.* is not in .*metadata.csv"),
        (CSV + "p/z.png,1,x\n", "no image p/z.png.*line 5.*4 entries for 3 images"),
        (CSV + "p/b.png,1,two\n", "b.png has two labels.*line 5"),
        (CSV.replace(",0,", ",,"), "label of .*b.png is empty"),
        (CSV.replace(",0,", ",#N/A,"), "label of .*b.png is '#N/A'"),
        (CSV.replace(",0,", ",about 3,"), "b.png has the label 'about 3'"),
        (CSV.replace(",0,", ',"1,000",'), "b.png has the label '1,000'"),
        (CSV.replace(",0,", ",1e30,"), "b.png is too large"),
        (CSV.replace(",3,", ",Cat,").replace(",0,", ",cat,").replace("12", "x"), "'Cat'.*'cat'"),
        (CSV.replace(",3,", ",cat.,").replace(",0,", ",cat,").replace("12", "x"), "'cat.'.*'cat'"),
        (CSV.replace('"', ""), "Line 2 .* 4 cells.*quotes"),
        (CSV.replace('night"', "night"), "Line 2 .* unclosed quote"),
        (CSV.replace("text", "Label").replace("label", "LABEL"), "two columns named 'label'"),
        (CSV.replace("file_name", "what"), "no column 'file_name'"),
        ("file_name,label\n", "names none of the images.*a.png"),
        ("", "metadata.csv is empty"),
        (CSV.encode().replace(b"two", b"tw\xef"), "encoding .* line 3.*UTF-8"),
        (CSV.replace(",12,", ",\x002,"), "Line 4 .* zero bytes"),
        (CSV.replace(",12,", ",1.200,"), "1.200 .* Write 1200 or 1.2000"),
        (CSV.replace(",12,", ",1²,"), "é.png has the label '1²'"),
        (CSV.replace(",3,", ",0.5,").replace(",0,", ",1e39,"), "b.png is too large"),
        (CSV.replace(",0,", f",{'9' * 5000},"), "b.png has the label '999"),
    ],
    ids=range(22),
)
def test_a_faulty_table_names_the_cause(write, table, message):
    path = write("set", IMAGES | {"metadata.csv": table})
    with pytest.raises(pf.DataError, match=message):
        pf.open(path)
    assert len(pf.open(path, fields=["image"])) == 3


def test_a_space_in_a_column_name_is_no_separator(write, rows):
    table = "label,photo name\n3, p/a.png\n0, p/b.png\n12, q/é.png\n"
    data = pf.open(write("any", IMAGES | {"labels.csv": table}), label="label")
    assert rows(data)["label"] == [3, 0, 12]
    with pytest.raises(pf.DataError, match="no column 'file_name'"):
        pf.open(write("named", IMAGES | {"metadata.csv": table}))


def test_a_name_that_fits_two_images_is_refused(write):
    path = write("set", {"p/a.png": 1, "q/a.png": 2, "metadata.csv": "file_name,label\na.png,1"})
    with pytest.raises(pf.DataError, match="could be .*p/a.png or .*q/a.png"):
        pf.open(path)


def test_a_class_may_be_named_like_a_column(write):
    table = "image_id,label\na.png,file\nb.png,saw"
    data = pf.open(write("set", {"a.png": 1, "b.png": 2, "metadata.csv": table}))
    assert data.classes == ["file", "saw"]


def test_brackets_within_text_are_no_nesting(write):
    caption = '\\"[{' * 200 + "\\"
    files = {"a.png": 1, "a.json": json.dumps({"caption": caption, "boxes": [[0]] * 200})}
    assert pf.open(write("set", files))[0]["caption"] == caption


def test_names_become_classes_that_agree_across_splits(pack, rows):
    path = pack(
        dict.fromkeys(["train/1.png", "train/2.png", "val/1.png", "test/1.png"], 1)
        | {"train/metadata.csv": "file_name,label,pose\n1.png,dog,0.5\n2.png,cat,1"}
        | {"val/metadata.jsonl": '{"file_name": "1.png", "label": "dog", "pose": 2}'}
    )
    assert pf.open(path, "valid").classes == ["cat", "dog"]
    labels = [rows(pf.open(path, split)).get("label") for split in ["train", "valid", "test"]]
    assert labels == [[1, 0], [1], None]
    assert rows(pf.open(path, "train", label="pose"))["label"] == [0.5, 1]
    with pytest.raises(pf.DataError, match="no column or key 'age'.*'pose'"):
        pf.open(path, "train", label="age")


def test_a_fault_in_one_split_spares_the_others(pack):
    path = pack({"train/1.png": 1, "val/1.png": 1, "val/1.cls": "1", "val/2.png": 1})
    assert len(pf.open(path, "train")) == 1
    with pytest.raises(pf.DataError, match="val/2.png.* has no label in a .cls file"):
        pf.open(path, "valid")


@pytest.mark.parametrize(
    ("labels", "dtype"), [(None, None), ([7, 2], np.int64), ([[1, 0], [0.5, 2]], np.float32)]
)
def test_stylegan(pack, labels, dtype):
    names = ["00000/img00000000.png", "00001/img00001000.png"]
    listed = labels and list(zip(names, labels, strict=True))[::-1]
    data = pf.open(pack(dict.fromkeys(names, 1) | {"dataset.json": json.dumps({"labels": listed})}))
    assert data.classes is None
    if labels is None:
        assert list(data.fields) == ["image"]
    else:
        np.testing.assert_array_equal(data[:]["label"], np.array(labels, dtype), strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"labels": [["a.png", 1]]}', "b.png.* is not in .*dataset.json"),
        ('{"labels": [["a.png", [1]], ["b.png", [1, 2]]]}', "same length"),
        ('{"labels": [["a.png", [1]], ["b.png", [NaN]]]}', r"b.png.* is \[nan\]"),
        ('{"labels": [1, 2]}', "list of"),
        ('{"labels": [', "dataset.json.* is not valid JSON"),
    ],
)
def test_a_faulty_dataset_json(write, content, message):
    with pytest.raises(pf.DataError, match=message):
        pf.open(write("a.zip", {"a.png": 1, "b.png": 2, "dataset.json": content}))


def test_a_sidecar_that_spells_its_label_twice_must_agree(write):
    same = write("same", {"a.png": 1, "a.json": '{"label": 3, "Label": 3, "x": 1, "X": 2}'})
    assert pf.open(same)[0]["label"] == 3
    with pytest.raises(pf.DataError, match=r"a\.json .* both 'label' and '_label', which differ"):
        pf.open(write("other", {"a.png": 1, "a.json": '{"label": 3, "_label": 4}'}))


def test_sidecars(pack, rows):
    files = {"a.v1.png": 1, "a.v1.txt": "猫\r\n".encode("utf-16"), "a.v1.json": '{"Label": "x"}'}
    files |= {"b": 2, "b.TXT": "", "b.json": '{"label": "w", "caption": "unused"}'}
    files |= {"c.png": 3, "c.png.txt": "two\nlines", "c.json": '{"label": "x"}'}
    expected = {"image": [1, 2, 3], "label": [1, 0, 1], "caption": ["猫", "", "two\nlines"]}
    assert rows(pf.open(pack(files))) == expected


def test_tiny_imagenets_validation_list(pack, rows):
    files = {"train/n1/images/a.JPEG": 1, "train/n2/images/b.JPEG": 2, "train/n1/n1_boxes.txt": "x"}
    files |= {"val/images/v.JPEG": 3, "val/val_annotations.txt": "v.JPEG\tn2\t0\t0\t9\t9\n"}
    assert rows(pf.open(pack(files), "valid")) == {"image": [3], "label": [1]}


def test_a_kept_index_follows_an_edited_caption(write, rows, cache_folder):
    path = write(
        "set", {f"{i:04}.{s}": v for i in range(1001) for s, v in [("png", 1), ("txt", "a")]}
    )
    assert pf.open(path)[5]["caption"] == "a"
    assert list(cache_folder.glob("index/*.arrays"))
    (path / "0005.txt").write_text("new")
    assert pf.open(path)[5]["caption"] == "new"


def test_a_list_without_a_header(real):
    data = (real / "celeba-lists/list_eval_partition.txt").read_bytes()
    table = read_list(data, "list", ["file_name", "split"])
    assert table.rows == [line.split() for line in data.decode().splitlines()]


def test_folders_do_not_stand_in_for_a_chosen_column(pack):
    files = {"train/a/1.png": 1, "train/metadata.csv": "file_name,age\na/1.png,3"}
    path = pack(files | {"val/0/1.png": 1, "val/1/1.png": 1})
    assert list(pf.open(path, "valid", label="age").fields) == ["image"]
