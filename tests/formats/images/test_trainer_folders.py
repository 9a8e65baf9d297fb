"""The folders that fine-tuning tools, downloaders and annotators leave."""

import io
import json
import pickle
import tarfile
import warnings

import numpy as np
import pytest
from PIL import Image

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")  # tidy data gets none


def npz(**arrays):
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def jsonl(*records):
    return "\n".join(map(json.dumps, records))


def parquet(**columns):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table(columns), stream := io.BytesIO())
    return stream.getvalue()


def test_kohya_names_give_repeats_and_the_missing_captions(pack):
    files = {"12_freight train/a.png": 1, "3_test pilot/a.png": 2, "3_test pilot/b.png": 3}
    files |= {"3_test pilot/b.txt": "a pilot", "1_owl/a.png": 4, "1_owl/a.caption": "an owl"}
    data = pf.open(pack(files))
    assert data["caption"].tolist() == ["freight train", "an owl", "test pilot", "a pilot"]
    assert data["repeats"].tolist() == [12, 1, 3, 3]
    assert pf.open(pack(files), missing_caption="empty")["caption"].tolist()[::2] == ["", ""]


def test_regularisation_images_are_marked_and_samples_are_no_rows(write, rows):
    root = write("run", {"img/20_sks dog/a.png": 1, "reg/1_dog/a.png": 2})
    assert rows(pf.open(root)) == {"image": [1, 2], "label": [0, 1], "caption": ["sks dog", "dog"]}
    write("run", {"model/sample/e1.png": 9})
    with pytest.warns(pf.DataWarning, match="in no row: model/sample/e1.png"):
        assert pf.open(root)["is_reg"].tolist() == [False, True]


@pytest.mark.parametrize(
    "names",
    ["0_cat 1_dog", "1_ant 2_bee", "01_a 07_b", "2020_a 2024_b", "2_door 4_door", "18_to_25 26_up"],
)
def test_numbered_classes_are_not_kohyas(write, names):
    data = pf.open(write("set", {f"{name}/a.png": 1 for name in names.split()}))
    assert (list(data.fields), data.classes) == (["image", "label"], names.split())


@pytest.mark.parametrize(
    ("folders", "repeats", "text"),
    [
        ("4_ohwx man,5_ohwx woman", [4, 5], "ohwx woman"),
        ("05_elk,1000_fox", [5, 1000], "fox"),
        ("3_,7_007", [3, 7], "007"),
        ("train/8_sks dog", [8], "sks dog"),
    ],
)
def test_kohya_takes_any_number_and_any_text(write, folders, repeats, text):
    first, *others = folders.split(",")
    files = {f"{first}/a.png": 1, f"{first}/a.txt": "own", f"{[first, *others][-1]}/b.png": 2}
    data = pf.open(write("set", files))
    assert (data["caption"].tolist(), sorted(set(data["repeats"]))) == (["own", text], repeats)


def test_split_words_in_numbered_folders(write):
    root = write("lora", {"1_steam train/a.png": 1, "2_test tube/a.png": 2})
    assert pf.open(root)["caption"].tolist() == ["steam train", "test tube"]
    assert len(pf.open(write("splits", {"1_train/a.png": 1, "2_test/a.png": 2}), "test")) == 1


def test_a_kohya_folder_by_its_own_path(write, rows):
    assert rows(pf.open(write("6_sks dog", {"a.png": 1}))) == {"image": [1], "caption": ["sks dog"]}
    assert rows(pf.open(write("6_dog", {"a.png": 1}))) == {"image": [1]}  # it may be a class


def test_what_a_training_run_leaves_beside_its_images_is_harmless(write, rows):
    outputs = {"model/last.safetensors": bytes(10**6), "model/last.json": "{}", "log/1/x": "log"}
    root = write("run", {"img/20_elk/a.png": 1, "model/sample/prompt.txt": "an elk"} | outputs)
    assert rows(pf.open(root)) == {"image": [1], "caption": ["elk"]}


def test_one_class_with_a_number_makes_no_kohya_folder(write):
    files = {f"{name}/a.png": 1 for name in ("3_wheeler", "bus", "car")}
    root = write("set", files | {"3_wheeler/a_0512x0512_sd.npz": npz(latents=np.zeros(1))})
    assert pf.open(root).classes == ["3_wheeler", "bus", "car"]


def test_a_layout_can_be_forced_and_a_wrong_one_is_refused(write):
    root = write("set", {"1_ant/a.png": 1, "2_bee/a.png": 2})
    assert pf.open(root, layout="kohya")["repeats"].tolist() == [1, 2]
    with pytest.raises(pf.DataError, match="does not have the layout 'coco'"):
        pf.open(root, layout="coco")
    with pytest.raises(ValueError, match="Did you mean 'kohya'"):
        pf.open(root, layout="koyha")


@pytest.mark.parametrize(
    "cache",
    [
        *("{}.npz", "{}.png.npz", "{}_newmodel.npz", "{}_1024x0768_sdxl.npz", "{}_sd3_te.npz"),
        *("{}_latents.pt", "_latent_cache/{}_f3a9.safetensors", "cache/flux/{}.npy"),
    ],
)
def test_a_trainers_caches_are_harmless_however_large(write, rows, cache):
    latents = npz(latents=np.zeros((4, 64, 64), np.float32))
    files = {"a.png": 1, "b.png": 2, cache.format("a"): latents, cache.format("b"): latents}
    assert rows(pf.open(write("set", files))) == {"image": [1, 2]}


def test_weights_beside_the_images_are_not_the_data(write, rows):
    header = json.dumps({"w": {"dtype": "U8", "shape": [9, 99, 99], "data_offsets": [0, 88209]}})
    weights = len(header).to_bytes(8, "little") + header.encode() + bytes(88209)
    with pytest.warns(pf.DataWarning, match="lora.safetensors"):
        data = pf.open(write("set", {"a.png": 1, "b.png": 2, "lora.safetensors": weights}))
    assert rows(data) == {"image": [1, 2]}


def test_thumbs_may_be_a_class(write):
    assert pf.open(write("set", {"fist/1.png": 1, "thumbs/1.png": 2})).classes == ["fist", "thumbs"]


def test_an_array_with_a_preview_is_still_the_data(write):
    root = write("set", {"faces.png": 1, "faces.npz": npz(images=np.zeros((90, 32, 32), "u1"))})
    with pytest.warns(pf.DataWarning, match="faces.png"):
        assert len(pf.open(root)) == 90


def test_what_devices_and_editors_leave_is_no_data(pack, rows):
    junk = ["@eaDir/a.png/SYNOPHOTO_THUMB_M.jpg", "#recycle/z.png", "$RECYCLE.BIN/y.png", "a.png~"]
    junk += ["a.png.bak", "a.png:Zone.Identifier", "@__thumb/defaulta.png", "RECYCLER/x.png"]
    files = {"a.png": 1, "a.xmp": "<x/>", "a.xcf": "gimp", "config.toml": "x = 1"} | dict.fromkeys(
        junk, 9
    )
    assert rows(pf.open(pack(files))) == {"image": [1]}


@pytest.mark.parametrize(
    "name", ["{}-masklabel.png", "{}-MaskLabel.PNG", "{}_mask.png", "{}.mask.png"]
)
def test_a_mask_is_named_after_its_image(pack, rows, name):
    files = {"x.jpg": 1, "x.txt": "ex", name.format("x"): 7}
    files |= {"y_1.jpg": 2, "y_1.txt": "why", name.format("y_1"): 8}
    data = pf.open(pack(files))
    assert rows(data) == {"image": [1, 2], "mask": [7, 8], "caption": ["ex", "why"]}
    assert data.fields["mask"].shape == (4, 5, 1)


def test_masks_within_kohyas_folders(write, rows):
    root = write("set", {"5_elf/a.png": 1, "5_elf/a-masklabel.png": 2})
    assert rows(pf.open(root)) == {"image": [1], "mask": [2], "caption": ["elf"]}


def test_a_mask_whose_image_was_deleted_is_named(write, rows):
    root = write("set", {"a.png": 1, "a-masklabel.png": 2, "b-masklabel.png": 3})
    with pytest.warns(pf.DataWarning, match="in no row: b-masklabel.png"):
        assert rows(pf.open(root)) == {"image": [1], "mask": [2]}


def test_both_partners_may_have_a_suffix(write, rows):
    files = {"0_sat.png": 1, "0_mask.png": 2, "1_sat.png": 3, "1_mask.png": 4}
    assert rows(pf.open(write("roads", files))) == {"image": [1, 3], "mask": [2, 4]}
    files = {"0.input.png": 1, "0.output.png": 2, "0.instruction.txt": "add a hat"}
    expected = {"image": [2], "input": [1], "caption": ["add a hat"]}
    assert rows(pf.open(write("edits.tar", files))) == expected
    files = {"0_input.png": 1, "0_target.png": 2, "1_input.png": 3, "1_target.png": 4}
    assert rows(pf.open(write("set", files))) == {"image": [2, 4], "input": [1, 3]}


@pytest.mark.parametrize("other", ["{}.mirrored", "{}_mirrored", "{}_edge"])
def test_images_with_captions_of_their_own_are_rows(pack, other):
    names = ["elk", other.format("elk"), "fox", other.format("fox")]
    data = pf.open(pack({f"{n}.{s}": v for n in names for s, v in [("png", 1), ("txt", n)]}))
    assert sorted(data["caption"]) == sorted(names)


@pytest.mark.parametrize("other", ["{}.mirrored", "{}_mask"])
@pytest.mark.parametrize("kind", ["png.txt", "json", "table"])
def test_images_that_are_described_in_other_ways_are_rows_too(write, other, kind):
    names = ["ski", other.format("ski"), "gas", other.format("gas")]
    texts = {f"{n}.{kind}": json.dumps({"caption": n}) if kind == "json" else n for n in names}
    if kind == "table":
        texts = {"metadata.jsonl": jsonl(*({"file_name": f"{n}.png", "text": n} for n in names))}
    data = pf.open(write("set", {f"{n}.png": 1 for n in names} | texts))
    assert [f"{text}.png" for text in data["caption"]] == sorted(f"{n}.png" for n in names)


def test_div2k_as_downloaded(write, rows):
    files = {"DIV2K_train_HR/0001.png": 1, "DIV2K_train_LR_bicubic/X4/0001x4.png": 2}
    assert rows(pf.open(write("set", files))) == {"image": [1], "DIV2K_train_LR_bicubic": [2]}


def test_classes_that_only_contain_such_words_are_no_pairs(write):
    names = ["remote_control", "shooting_target", "toaster"]
    assert pf.open(write("set", {f"{name}/1.png": 1 for name in names})).classes == names


@pytest.mark.parametrize("folder", ["source", "target", "captions"])
def test_the_captions_of_pairs_may_lie_with_either_image_or_apart(pack, rows, folder):
    path = pack({"source/a.png": 1, "target/a.png": 2, f"{folder}/a.txt": "one"})
    assert rows(pf.open(path)) == {"image": [2], "source": [1], "caption": ["one"]}


def test_a_folder_of_captions_mirrors_that_of_the_images(pack, rows):
    files = {"images/elk/1.png": 1, "images/fox/1.png": 2}
    path = pack(files | {"text/elk/1.txt": "an elk", "text/fox/1.txt": "a fox"})
    assert rows(pf.open(path)) == {"image": [1, 2], "label": [0, 1], "caption": ["an elk", "a fox"]}


def test_folders_of_inputs_and_outputs_are_pairs(pack, rows):
    files = {"train/HR/01.png": 1, "train/HR/02.png": 2, "val/HR/09.png": 3}
    files |= {"train/LR/01x4.png": 11, "train/LR/02x4.png": 12, "val/LR/09x4.png": 13}
    assert rows(pf.open(pack(files), "train")) == {"image": [1, 2], "LR": [11, 12]}


def test_sources_are_joined_across_a_constant_suffix(write, rows):
    large = write("large", {"10.png": 1, "20.png": 2, "9.png": 3})
    small = write("small", {"10_lo.png": 11, "20_lo.png": 12, "9_lo.png": 13})
    expected = {"image": [1, 2, 3], "small": [11, 12, 13]}
    assert rows(pf.open({"image": large, "small": small})) == expected
    assert rows(pf.open(large).join(small=small)) == expected
    with pytest.raises(pf.DataError, match="has no partner"):
        pf.open({"image": large, "small": write("other", {"11.png": 1, "21.png": 2, "91.png": 3})})


@pytest.mark.parametrize(
    ("table", "given", "wanted", "text", "field"),
    [
        ("prompt.json", "source", "target", "prompt", "source"),
        ("train.jsonl", "conditioning_image", "image", "text", "conditioning_image"),
        ("metadata.jsonl", "edges_file_name", "file_name", "caption", "edges"),
        ("edits.jsonl", "original_image", "edited_image", "instruction", "original_image"),
        ("metadata.jsonl", "input_file_name", "edited_file_name", "edit_prompt", "input"),
    ],
)
def test_a_table_pairs_images_by_name(pack, rows, table, given, wanted, text, field):
    files = {"p/a.png": 1, "p/b.png": 2, "q/x.png": 11, "q/y.png": 12}
    entries = [("q/x.png", "p/b.png", "one"), ("q/y.png", "p/a.png", "two")]
    entries += [("q/x.png", "p/a.png", "three")]
    records = [{given: g, wanted: w, text: t, "seed": len(t)} for g, w, t in entries]
    data = pf.open(pack(files | {table: jsonl(*records)}))
    captions = ["one", "two", "three"]
    assert rows(data) == {"image": [2, 1, 1], field: [11, 12, 11], "caption": captions}
    assert (list(data.metadata), data["seed"].tolist()) == (["seed"], [3, 3, 5])


PAIRS = {"source/0.png": 1, "source/1.png": 2, "target/0.png": 11, "target/1.png": 12}
ENTRIES = [{"source": f"source/{i}.png", "target": f"target/{i}.png"} for i in range(2)]


def test_a_column_may_be_named_after_its_folder(write, rows):
    root = write("set", PAIRS | {"pairs.csv": "source,target\n0.png,1.png\n1.png,0.png"})
    assert rows(pf.open(root)) == {"image": [12, 11], "source": [1, 2]}


def test_tables_of_pairs_may_be_splits(pack, rows):
    path = pack(PAIRS | {"train.jsonl": jsonl(ENTRIES[1]), "test.jsonl": jsonl(ENTRIES[0])})
    assert rows(pf.open(path, "train")) == {"image": [12], "source": [2]}
    assert rows(pf.open(path, "test")) == {"image": [11], "source": [1]}


def test_a_copy_of_a_table_does_not_double_the_rows(write):
    root = write("set", PAIRS | dict.fromkeys(["prompt.json", "prompt_old.json"], jsonl(*ENTRIES)))
    with pytest.warns(pf.DataWarning, match="prompt_old.json is not read: It repeats"):
        assert len(pf.open(root)) == 2


def test_a_table_of_pairs_names_a_missing_image(write):
    records = [{"source": f"s/{i}.png", "target": f"t/{i}.png"} for i in range(2)]
    root = write("set", {"s/0.png": 1, "t/0.png": 2, "t/1.png": 3, "prompt.json": jsonl(*records)})
    with pytest.raises(pf.DataError, match="no image s/1.png, which line 2"):
        pf.open(root)


def test_a_column_that_points_to_other_rows_makes_no_pairs(write, rows):
    table = "file_name,nearest,url\na.png,b.png,http://x/a.png\nb.png,a.png,http://x/b.png"
    data = pf.open(write("set", {"a.png": 1, "b.png": 2, "metadata.csv": table}))
    assert (rows(data), data["nearest"].tolist()) == ({"image": [1, 2]}, ["b.png", "a.png"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file_name,prompt\nb.png,two\na.png,one"),
        ("captions.tsv", "image\tdescription\nb.png\ttwo\na.png\tone"),
        ("captions.txt", "image,caption\nb.png,two\na.png,one"),
        ("meta_cap.json", '{"/data/b.png": {"caption": "two"}, "/data/a.png": {"caption": "one"}}'),
        ("texts.json", '{"b": "two", "a": "one"}'),
        ("data.json", '[{"image": "b.png", "text": "two"}, {"image": "a.png", "text": "one"}]'),
        ("all.json", '{"rows": [{"id": "b", "text": "two"}, {"id": "a", "text": "one"}], "v": 1}'),
        ("data.csv", "photo,prompt\nb.png,two\na.png,one"),
        ("captions.csv", "b.png,two\na.png,one"),
        ("metadata.parquet", {"file_name": ["b.png", "a.png"], "text": ["two", "one"]}),
    ],
)
def test_captions_in_any_table_are_matched_by_name(write, rows, name, content):
    table = {name: content if isinstance(content, str) else parquet(**content)}
    images, expected = {"a.png": 1, "b.png": 2}, {"image": [1, 2], "caption": ["one", "two"]}
    assert rows(pf.open(write("set", images | table))) == expected
    write("packed/images.zip", images)
    assert rows(pf.open(write("packed", table))) == expected
    if not name.endswith(".txt"):
        sources = {"image": write("bare", images), "caption": write("set", {}) / name}
        assert rows(pf.open(sources)) == expected


@pytest.mark.parametrize(
    "table",
    [
        "id,photo,text\n1,02.png,two\n2,01.png,one",
        "id,name,description\n2,Bo,two\n1,Al,one",
        "id,image,text\n02,https://example.com/x.png,two\n01,https://example.com/y.png,one",
        "file_name,blip_caption,caption_length,negative_prompt\n02.png,two,3,no\n01.png,one,3,no",
    ],
)
def test_columns_are_told_by_their_cells_too(write, rows, table):
    root = write("set", {"01.png": 1, "02.png": 2, "data.csv": table})
    assert rows(pf.open(root)) == {"image": [1, 2], "caption": ["one", "two"]}


def test_objects_are_no_captions(write):
    table = jsonl({"file_name": "a.png", "tags": [{"id": 3, "score": 0.5}]})
    data = pf.open(write("set", {"a.png": 1, "metadata.jsonl": table}))
    assert (list(data.fields), list(data.metadata)) == (["image"], ["tags"])


def test_labels_in_a_table_beside_class_folders(write, pack, rows):
    files = {"elk/a.png": 1, "fox/b.png": 2}
    agreeing = write("a", files | {"labels.csv": "file_name,label\na.png,elk\nb.png,fox"})
    assert pf.open(agreeing).classes == ["elk", "fox"]
    table = parquet(file_name=list(files), label=[7, 3])
    assert rows(pf.open(pack(files | {"metadata.parquet": table})))["label"] == [7, 3]


def test_a_table_of_one_split_is_not_about_another(write, rows):
    files = {"train/1.png": 1, "train/2.png": 2, "test/1.png": 3}
    root = write("set", files | {"train_labels.csv": "id,label\n2,5\n1,4"})
    write("set", {"sample_submission.csv": "id,label\n1,0"})
    assert rows(pf.open(root, "train")) == {"image": [1, 2], "label": [4, 5]}
    assert rows(pf.open(root, "test")) == {"image": [3]}


def test_coco(pack):
    files = {"annotations/instances_val2017.json": "not even read"}
    for split, texts in ("train", ["a bus ", "a coach\n"]), ("val", ["a van"]):
        notes = [{"id": i, "image_id": 7, "caption": text} for i, text in enumerate(texts)]
        content = {"images": [{"id": 7, "file_name": "07.jpg", "width": 5}], "annotations": notes}
        files[f"annotations/captions_{split}2017.json"] = json.dumps(content)
        files[f"{split}2017/07.jpg"] = 1
    path = pack(files)
    assert pf.open(path, "train")[0]["caption"] == "a bus\na coach"
    assert pf.open(path, "valid")[0]["caption"] == "a van"
    assert pf.open(path, "valid")["width"].tolist() == [5]
    alone = pack({name: each for name, each in files.items() if "train" in name})
    assert len(pf.open(alone, "train")) == 1
    only_val = pack({name: each for name, each in files.items() if name != "train2017/07.jpg"})
    assert pf.open(only_val)[0]["caption"] == "a van"
    renamed = {"photos/07.jpg": 1, "notes.json": files["annotations/captions_val2017.json"]}
    assert pf.open(pack(renamed))[0]["caption"] == "a van"


def test_tagged_sidecars_in_a_tar(write):
    files = {"0.jpg": 1, "0.caption.txt": "zero", "0.info.json": '{"score": 2.5}'}
    data = pf.open(write("a.tar", files))
    assert (data[0]["caption"], data["score"].tolist()) == ("zero", [2.5])
    path = write("b.tar", {"0.jpg": 1, "0.short.txt": "a cat", "0.long.txt": "a grey cat"})
    data = pf.open(path, caption="long")
    assert (data[0]["caption"], data["short"].tolist()) == ("a grey cat", ["a cat"])
    with pytest.raises(pf.DataError, match="no column or key 'medium'.*'short', 'long'"):
        pf.open(path, caption="medium")


@pytest.mark.parametrize("output", ["files", "webdataset"])
def test_img2dataset(write, rows, output):
    for shard, keys in ("00000", [2, 0]), ("00001", []), ("00002", [1]):  # the rest failed
        files = {}
        for key in (f"{shard}{key:04}" for key in keys):
            record = {"key": key, "status": "success", "caption": key, "similarity": 0.25}
            files |= {f"{key}.jpg": 1, f"{key}.txt": key, f"{key}.json": json.dumps(record)}
        write(f"set/{shard}" + ".tar" * (output == "webdataset"), files)
        log = parquet(key=[f"{shard}{i:04}" for i in range(3)], status=["failed_to_download"] * 3)
        root = write("set", {f"{shard}.parquet": log, f"{shard}_stats.json": '{"count": 3}'})
    data = pf.open(root)
    assert list(data.fields) == ["image", "caption"]
    assert sorted(data["key"]) == ["000000000", "000000002", "000020001"]
    assert data["key"].tolist() == data["caption"].tolist()


@pytest.mark.parametrize(
    ("names", "are_classes"),
    [
        ("00000/000000007.jpg 00001/000010003.jpg", False),  # img2dataset's, without their JSON
        ("00000/00999.png 01000/01000.png", False),  # FFHQ
        ("00000/img00000999.png 00001/img00001000.png", False),  # StyleGAN's, without dataset.json
        ("00000/00000_00001.png 00001/00000_00001.png", True),  # GTSRB
        ("00000/00001.png 00001/00001.png", True),
    ],
)
def test_numbered_folders(pack, names, are_classes):
    assert ("label" in pf.open(pack(dict.fromkeys(names.split(), 1))).fields) == are_classes


def test_imagenet_21k_is_a_compressed_tar_of_a_folder_of_tars(write, rows):
    tars = [write(f"n0{i}000000.tar", {f"n0{i}000000_1.JPEG": i}) for i in (1, 2)]
    path = write("winter21.tgz", {f"winter21/{each.name}": each.read_bytes() for each in tars})
    assert rows(pf.open(path)) == {"image": [1, 2], "label": [0, 1]}


def test_imagenet_as_a_tar_for_each_class_and_as_a_tar_of_those(write, rows, cache_folder):
    tars = [
        write(f"classes/{synset}.tar", {f"{synset}_{i}.JPEG": 10 * n + i for i in (1, 2)})
        for n, synset in [(2, "n02000000"), (1, "n01000000")]
    ]
    assert rows(pf.open(tars[0].parent)) == {"image": [11, 12, 21, 22], "label": [0, 0, 1, 1]}
    write("all/ILSVRC2012_img_val.tar", {"ILSVRC2012_val_1.JPEG": 5})
    outer = write("all/ILSVRC2012_img_train.tar", {each.name: each.read_bytes() for each in tars})
    for data in pf.open(outer), pf.open(outer.parent, "train"):
        assert rows(data) == {"image": [21, 22, 11, 12], "label": [1, 1, 0, 0]}
        assert data.classes == ["n01000000", "n02000000"]
        assert data.names[0] == "n02000000.tar/n02000000_1.JPEG"
    assert rows(pf.open(outer.parent, "valid")) == {"image": [5]}
    assert not list(cache_folder.glob("expanded/*"))  # it is read in place


def test_shards_within_a_tar_are_no_classes(write, rows):
    shards = {f"{i}.tar": write(f"{i}.tar", {"0.png": i, "0.txt": f"t{i}"}) for i in (1, 2)}
    path = write("all.tar", {name: each.read_bytes() for name, each in shards.items()})
    assert rows(pf.open(path)) == {"image": [1, 2], "caption": ["t1", "t2"]}


def test_an_inner_tar_that_is_cut_off_does_not_run_into_the_next(write):
    inner = write("inner.tar", {"a.png": 1, "b.png": 2}).read_bytes()
    path = write("all.tar", {"n01000000.tar": inner[: 3 * tarfile.BLOCKSIZE], "n02.tar": inner})
    with pytest.raises(pf.DataError, match="n01000000.tar in .*all.tar is cut off"):
        pf.open(path)


@pytest.mark.parametrize("suffix", ["avif", "pcx", "qoi", "sgi", "jp2", "pnm"])
def test_whatever_pillow_reads_is_a_row(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.new("RGB", (8, 8), (200, 30, 90)).save(path)
    with Image.open(path) as image:
        np.testing.assert_array_equal(pf.open(tmp_path)[0]["image"], image.convert("RGB"))


@pytest.mark.parametrize(("name", "count"), [("avif", 2), ("heic", 1), ("coco-mini", 2)])
def test_real_sets(real, name, count):
    if name == "heic":
        pytest.importorskip("pillow_heif")
    with warnings.catch_warnings(action="ignore"):  # of an animation, and of captions for others
        data = pf.open(real / name)
        assert [data[row]["image"].shape[2] for row in range(len(data))] == [3] * count


def test_every_column_and_key_is_metadata(pack):
    files = {"a.png": 1, "b.png": 2, "c.png": 3}
    table = "file_name,text,score,id,ok\nc.png,x,,007,true\nb.png,y,2.5,008,false\na.png,z,1,9,true"
    files |= {"metadata.csv": table, "a.json": '{"w": null, "by": "Ann"}', "b.json": '{"w": 3}'}
    path = pack(files)
    data = pickle.loads(pickle.dumps(pf.open(path)))
    assert sorted(data.metadata) == ["by", "id", "ok", "score", "w"]
    np.testing.assert_array_equal(data["score"], [1, 2.5, np.nan])
    np.testing.assert_array_equal(data["w"], [np.nan, 3, np.nan])
    assert (data["id"].tolist(), data["by"].tolist()) == (["9", "008", "007"], ["Ann", "", ""])
    assert data.select(data["ok"]).names.tolist() == ["a.png", "c.png"]
    assert pf.open(path, fields=["image", "score"])[1]["score"] == 2.5


def test_numbers_in_metadata_are_read_only_where_they_are_clear(write):
    table = "file_name;size;score\n;px;points\na.png;1.200;2,5\nb.png;640;3"
    data = pf.open(write("set", {"a.png": 1, "b.png": 2, "metadata.csv": table}))
    assert (data["size"].tolist(), data["score"].tolist()) == (["1.200", "640"], [2.5, 3])


def test_metadata_is_indexed_only_once_it_is_used(write, cache_folder):
    path = write("a.tar", {"a.png": 1, "a.json": '{"score": 3}'})
    data = pf.open(path)
    assert len(list(cache_folder.glob("index/*.arrays"))) == 1
    assert data["score"].tolist() == pf.open(path)["score"].tolist() == [3]
    assert len(list(cache_folder.glob("index/*.arrays"))) == 2


def test_a_state_without_a_caption_that_was_always_found_is_from_another_run(write):
    root = write("set", {"a.png": 1, "a.txt": "one"})
    state = pf.Loader(pf.open(root, fields=["image"]), 1).state_dict()
    with pytest.raises(pf.DataError, match="another run"):
        pf.Loader(pf.open(root), 1).load_state_dict(state)


@pytest.mark.slow
@pytest.mark.parametrize("table", [None, "metadata.csv", "metadata.jsonl", "metadata.parquet"])
def test_rows_are_those_that_the_datasets_library_reads(write, tmp_path, table):
    datasets = pytest.importorskip("datasets")
    files = {"dog/a.png": 1, "cat/b.png": 2, "cat/c.png": 3}
    columns = {"file_name": list(files), "text": ["a, b", 'a "c"', "猫"], "score": [1.5, 2, 3]}
    if table:
        columns["depth_file_name"] = [f"depth/{i}.png" for i in (2, 0, 1)]
        files |= {f"depth/{i}.png": 10 + i for i in range(3)}
    folder = write("set/train", files)
    if table:
        writer = {"csv": "to_csv", "jsonl": "to_json", "parquet": "to_parquet"}[table[9:]]
        getattr(datasets.Dataset.from_dict(columns), writer)(folder / table)
    theirs = datasets.load_dataset(
        "imagefolder", data_dir=folder.parent, split="train", cache_dir=tmp_path / "hub"
    )
    data = pf.open(folder.parent, "train", mode="L")
    assert len(data) == len(theirs)
    for row, expected in enumerate(theirs):
        ours = data[row] | {name: data[name][row] for name in data.metadata}
        assert len(ours) == len(expected)
        for name, value in expected.items():
            value = np.asarray(value)[..., None] if isinstance(value, Image.Image) else value
            np.testing.assert_array_equal(ours["caption" if name == "text" else name], value)


@pytest.mark.slow
@pytest.mark.parametrize("table", [None, "metadata.csv", "metadata.jsonl", "metadata.parquet"])
def test_splits_and_labels_are_those_that_the_datasets_library_reads(write, tmp_path, table):
    datasets = pytest.importorskip("datasets")
    for number, split in enumerate(["train", "validation", "test"]):
        files = {"cat/9.png": 10 * number, "cat/10.png": 1, "red fox/é.png": 2}
        folder = write(f"set/data/{split}", files)
        if table:  # it disagrees with the folders
            columns = {"file_name": [*files][::-1], "label": [4, 0, number], "prompt": [*"xyz"]}
            writer = {"csv": "to_csv", "jsonl": "to_json", "parquet": "to_parquet"}[table[9:]]
            getattr(datasets.Dataset.from_dict(columns), writer)(folder / table)
    root = write("set", {"README.md": "Animals", ".gitattributes": "*.png filter=lfs"})
    splits = datasets.load_dataset("imagefolder", data_dir=root, cache_dir=tmp_path / "hub")
    assert len(splits) == 3
    for split, theirs in splits.items():
        data = pf.open(root, split)
        expected = [(r["image"].getpixel((0, 0)), r["label"], r.get("prompt")) for r in theirs]
        ours = [data[row] for row in range(len(data))]
        found = [(row["image"][0, 0, 0], row["label"], row.get("caption")) for row in ours]
        assert sorted(found) == sorted(expected)
        assert data.classes == getattr(theirs.features["label"], "names", None)
