"""Many shards are worked out one at a time, with the result that all of them together give."""

import io
import json
import random
import shutil
import warnings

import numpy as np
import pytest
from PIL import Image

import pixfeed as pf
from pixfeed._cli.main import run
from pixfeed._dataset.dataset import table_of
from pixfeed._formats.images import archive
from pixfeed._formats.images.shards import scan


@pytest.fixture
def by_groups(monkeypatch):
    """Small shards count as large. The list says for each open whether groups were enough."""
    outcomes, real = [], archive.rows_by_groups

    def noting(shards):
        outcomes.append((rows := real(shards)) is not None)
        return rows

    monkeypatch.setattr(archive, "_LARGE", 0)
    monkeypatch.setattr(archive, "rows_by_groups", noting)
    return outcomes


@pytest.fixture
def scanned(monkeypatch):
    names, real = [], scan.scan
    monkeypatch.setattr(
        scan, "scan", lambda file, *more: names.append(file.name) or real(file, *more)
    )
    return names


def observed(source, split=None, **options):
    """All that a user can see of a source."""
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            data = pf.open(source, split, **options)
        except pf.DataError as error:
            splits = sorted(filter(None, getattr(error, "splits", ())))
            return str(error), [observed(source, each, **options) for each in splits]
    origin = table_of(data).origin
    return {
        "rows": {name: np.array(values).tolist() for name, values in data[:].items()},
        "metadata": {name: repr(data[name].tolist()) for name in data.metadata},
        "about": (data.fingerprint, data.classes, data.names.tolist(), data.sizes.tolist()),
        "origin": (origin.ignored, origin.layout, origin.decisions, origin.new_fields),
        "warnings": [str(each.message) for each in said],
    }


def captioned(key, i):
    return {f"{key}.png": i % 256, f"{key}.txt": f"number {i}"}


def with_json(key, i, **content):
    return {f"{key}.png": i % 256, f"{key}.json": json.dumps(content)}


# For each kind of source, the files of the sample `i` in the shard `n`.
SEPARATE = {
    "captions": lambda n, i: captioned(f"{i:05}", i),
    "img2dataset": lambda n, i: (
        captioned(i, i) | with_json(i, i, caption="other", score=i / 2 if n else i, url=f"{i}.jpg")
    ),
    "numbers": lambda n, i: {f"{i}.png": i, f"{i}.cls": str(i % 3 + n)},
    "names": lambda n, i: with_json(i, i, label="cba"[i % 2 + n // 2], text=["a", f"b{i}"]),
    "vectors": lambda n, i: with_json(i, i, label=[i / 4, 1]),
    "a folder for each shard": lambda n, i: captioned(f"part{9 - n}/{i}", i),
    "classes and splits": lambda n, i: {f"{['val', 'train'][i % 3 > 0]}/{'ab'[i % 2]}/{i}.png": i},
    "the same names": lambda n, i: captioned(i % 12, i),
    "masks": lambda n, i: captioned(i, i) | {f"{i}.mask.png": i + 1},
    "a missing mask": lambda n, i: {f"{i}.png": i} | {f"{i}.mask.png": 1 for _ in range(i % 7 > 0)},
    "missing captions": lambda n, i: captioned(i, i) if i % 5 else {f"{i}.png": i},
    "a shard without captions": lambda n, i: captioned(i, i) if n != 1 else {f"{i}.png": i},
    "missing labels": lambda n, i: with_json(i, i, **{"label": 1} if i % 2 else {}),
    "null captions": lambda n, i: with_json(i, i, caption=None if i % 2 else f"text {i}"),
    "other files": lambda n, i: captioned(i, i) | {f"{i}.npy": b"\x93NUMPY\0", f"._{i}.png": "x"},
    "other texts": lambda n, i: {f"{i}.png": i, f"{i}.blip": f"number {i}"},
    "lost images": lambda n, i: with_json(i, i, url="a.jpg") if i % 9 else {f"{i}.json": "{}"},
    "mixed columns": lambda n, i: with_json(i, i, **[{"a": 1}, {"a": "x"}, {"b": 2}][n % 3]),
    "a code page": lambda n, i: {
        f"{i}.png": i, f"{i}.txt": f"café {i}".encode("cp1252" if n else "utf-8")
    },
    "a sample in two shards": lambda n, i: {f"{i}.png": i} | {
        f"{k}.txt": f"text {k}" for k in {11: [], 12: [11, 12]}.get(i, [i])
    },
}  # fmt: skip
TABLE = "file_name,text\n" + "".join(f"{i}.png,text {i}\n" for i in range(48))
TOGETHER = {
    "a shard of captions": lambda n, i: {f"{i}.png": i} if n < 2 else {f"{i - 24}.txt": str(i)},
    "a table": lambda n, i: {f"{i}.png": i} | ({"metadata.csv": TABLE} if i == 5 else {}),
    "a shard of masks": lambda n, i: {f"{i}.png" if n < 2 else f"{i - 24}.mask.png": i},
    "a folder of captions": lambda n, i: {f"images/{i}.png": i, f"captions/{47 - i}.txt": f"a {i}"},
    "pairs": lambda n, i: {f"source/{i}.png" if n < 2 else f"target/{i - 24}.png": i},
    "suffixes": lambda n, i: {f"{i}.png" if n < 2 else f"{i - 24}_mask.png": i},
    "other keys": lambda n, i: with_json(i, i, **{"prompt" if n else "caption": f"text {i}"}),
}  # fmt: skip


def write_shards(write, sample, name="set/{}.tar", count=4):
    for n in range(count):
        files = {k: v for i in range(12 * n, 12 * n + 12) for k, v in sample(n, i).items()}
        path = write(name.format(n), files)
    return path.parent


def assert_same_both_ways(source, monkeypatch, tmp_path, **options):
    separately = observed(source, **options)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "_LARGE", 1 << 60)
        patch.setenv("PIXFEED_CACHE", str(tmp_path / "another cache"))
        assert separately == observed(source, **options)


@pytest.mark.parametrize("kind", [*SEPARATE, *TOGETHER])
def test_groups_give_what_all_files_give(write, by_groups, monkeypatch, tmp_path, kind):
    source = write_shards(write, (SEPARATE | TOGETHER)[kind])
    for options in {}, {"missing_caption": "empty"}, {"fields": ["image"]}:
        assert_same_both_ways(source, monkeypatch, tmp_path, **options)
    assert kind in TOGETHER or by_groups == [True] * 3


@pytest.mark.parametrize("seed", range(12))
def test_random_mixtures_of_shards(write, by_groups, monkeypatch, tmp_path, seed):
    rng = random.Random(seed)
    kinds = rng.sample(list((SEPARATE | TOGETHER).values()), 2)
    splits = rng.choice([[""], ["train-", "test-"]])
    for n in range(4):
        usual = rng.choice(kinds)
        samples = [
            (usual if rng.random() < 0.9 else kinds[0])(n, i) for i in range(12 * n, 12 * n + 12)
        ]
        rng.shuffle(samples)
        name = f"set/{rng.choice(splits)}{n}{rng.choice(['.tar', '.tar', '.zip', '.tgz'])}"
        write(name, {k: v for sample in samples for k, v in sample.items()})
    for options in {}, {"missing_caption": "folder"}, {"layout": "plain"}:
        assert_same_both_ways(tmp_path / "set", monkeypatch, tmp_path, **options)


def test_archives_that_are_classes_do_not_share_a_group(write, by_groups):
    write("set/cat.tar", {f"c{i}.png": i for i in range(8)})
    path = write("set/dog.tar", {"a.PNG": 0} | {f"d{i}.png": i for i in range(7)})
    assert pf.open(path.parent, layout="archives")["label"].tolist() == [0] * 8 + [1] * 8


def test_the_rows_are_those_that_were_written(write, by_groups, rows):
    source = write_shards(write, SEPARATE["img2dataset"])
    (source / "sizes.json").write_text('{"0.tar": 12, "1.tar": 12, "2.tar": 12, "3.tar": 12}')
    data = pf.open(source, fields=["image", "caption"])
    assert rows(data) == {"image": [*range(48)], "caption": [f"number {i}" for i in range(48)]}
    assert data["score"].tolist() == [i if i < 12 else i / 2 for i in range(48)]
    assert by_groups == [True]


def test_a_table_beside_the_shards_is_for_all_of_them(write, by_groups):
    source = write_shards(write, lambda n, i: {f"{i}.png": i})
    (source / "texts.json").write_text(json.dumps({str(i): f"text {i}" for i in range(48)}))
    assert pf.open(source)["caption"].tolist() == [f"text {i}" for i in range(48)]


def test_a_new_or_changed_shard_is_the_only_one_that_is_read(write, by_groups, scanned):
    source = write_shards(write, SEPARATE["captions"])
    pf.open(source)
    assert scanned == ["0.tar", "1.tar", "2.tar", "3.tar"]
    write("set/4.tar", captioned("new", 7))
    write("set/1.tar", captioned("changed", 8))
    captions = pf.open(source, missing_caption="empty")["caption"]
    assert scanned[4:] == ["1.tar", "4.tar"]
    assert captions[[11, 12, 13, -1]].tolist() == [f"number {i}" for i in (11, 8, 24, 7)]


def test_noted_sizes_follow_the_options(write, monkeypatch):
    (exif := Image.Exif())[0x112] = 6
    Image.new("RGB", (30, 20)).save(content := io.BytesIO(), "JPEG", exif=exif)
    path = write("a.tar", {"a.jpg": content.getvalue(), "b.jpg": b"\xff\xd8\xff", "c.png": 1})
    assert pf.open(path).sizes.tolist() == [[30, 20], [0, 0], [4, 5]]
    assert pf.open(path, plain_convert=True).sizes.tolist() == [[20, 30], [0, 0], [4, 5]]
    assert pf.open(path, max_pixels=100).sizes.tolist() == [[0, 0], [0, 0], [4, 5]]


@pytest.mark.parametrize("suffix", [".tar", ".tgz", ".zip"])
@pytest.mark.parametrize("damage", [lambda d: d[: len(d) // 2], lambda d: b"?" * 700 + d[700:]])
def test_a_damaged_shard_is_named_and_can_be_left_out(write, by_groups, suffix, damage):
    source = write_shards(write, SEPARATE["numbers"], "set/{}" + suffix)
    bad = source / f"2{suffix}"
    bad.write_bytes(damage(bad.read_bytes()))
    for _ in range(2):
        with pytest.raises(pf.DataError, match=f"2{suffix} is .*skip_damaged=True"):
            pf.open(source)
        with pytest.warns(pf.DataWarning, match=f"1 of 4 shards .*2{suffix} is"):
            data = pf.open(source, skip_damaged=True)
    sound = pf.open([source / f"{n}{suffix}" for n in (0, 1, 3)])
    assert (len(data), data.fingerprint) == (36, sound.fingerprint)


def test_skipping_does_not_hide_that_nothing_is_left(write):
    path = write("a.tar", captioned("a", 1))
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(pf.DataError, match="a.tar is cut off"):
        pf.open(path, skip_damaged=True)


@pytest.fixture
def shipped(write, tmp_path, monkeypatch, capsys):
    """The shards, their indexes, and a cache folder that knows nothing."""
    source = write_shards(write, SEPARATE["img2dataset"])
    assert run(["index", str(source), "--to", str(tmp_path / "indexes"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["rows"], report["shards"]) == (48, 4)
    expected = observed(source)
    monkeypatch.setenv("PIXFEED_CACHE", str(tmp_path / "new machine"))
    return source, tmp_path / "indexes", expected


def test_shipped_indexes_serve_a_copy(shipped, scanned, tmp_path):
    source, indexes, expected = shipped
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    assert observed(copy, index=indexes) == expected
    assert not scanned


def test_a_shard_that_has_changed_since_is_read(shipped, scanned, write):
    source, indexes, _ = shipped
    write("set/1.tar", SEPARATE["img2dataset"](1, 99))
    (source / "2.tar").write_bytes((source / "2.tar").read_bytes())
    with pytest.warns(pf.DataWarning, match="no index that fits .*1.tar and 1 more"):
        assert pf.open(source, index=indexes)[12]["caption"] == "number 99"
    assert scanned == ["1.tar", "2.tar"]


@pytest.mark.parametrize("new", ["a dog", "a cat, asleep"])
def test_a_copy_with_other_captions_is_read(write, tmp_path, new):
    """Its size is the same, since a tar pads each member, and its bytes are nearly all images."""
    noise = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    Image.fromarray(noise).save(image := io.BytesIO(), "PNG")
    for folder, caption in ("old", "a cat"), ("new", new):
        samples = [{f"{i}.txt": caption, f"{i}.png": image.getvalue()} for i in range(5)]
        samples[0] = dict(reversed(samples[0].items()))
        write(f"{folder}/0.tar", {k: v for sample in samples for k, v in sample.items()})
    assert run(["index", str(tmp_path / "old"), "--to", str(tmp_path / "indexes")]) == 0
    with pytest.warns(pf.DataWarning, match="no index that fits"):
        data = pf.open(tmp_path / "new", index=tmp_path / "indexes")
    assert data["caption"].tolist() == [new] * 5


def test_a_damaged_or_missing_folder_of_indexes_is_an_error(shipped):
    source, indexes, _ = shipped
    with pytest.raises(pf.DataError, match="nowhere does not exist"):
        pf.open(source, index=indexes / "nowhere")
    [path] = indexes.glob("3.tar.*")
    path.write_bytes(path.read_bytes().replace(b"36.png", b"37.png"))
    with pytest.raises(pf.DataError, match=f"{path.name} is damaged"):
        pf.open(source, index=indexes)


def test_many_shards_need_no_cache_folder(write, by_groups, scanned, monkeypatch):
    source = write_shards(write, SEPARATE["captions"])
    monkeypatch.setenv("PIXFEED_CACHE", str(source / "0.tar" / "cache"))
    with pytest.warns(pf.DataWarning, match="indexes the data again") as said:
        assert pf.open(source)[47]["caption"] == "number 47"
    assert (len(said), len(scanned)) == (1, 4)
