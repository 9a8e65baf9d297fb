"""Features that each work alone, and once failed together or at an extreme."""

import importlib.util
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest
from PIL import Image

import pixfeed as pf


def save(path, value, size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((*size, 3), value, np.uint8)).save(path)


def numbered(values):
    return np.array(values, np.uint8)[:, None, None, None] * np.ones((8, 8, 3), np.uint8)


def run_quietly(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("files_first", [True, False])
@pytest.mark.parametrize("by", [None, "video"])
def test_files_play_in_natural_order_beside_an_array(tmp_path, files_first, by):
    for frame in range(11):
        save(tmp_path / f"{frame}.png", frame)
    backwards = list(range(110, 99, -1))
    parts = [
        pf.open({"image": tmp_path, "video": np.full(11, 0)}),
        pf.open({"image": numbered(backwards), "video": np.full(11, 1)}),
    ]
    order = slice(None, None, 1 if files_first else -1)
    played = pf.concat(parts[order]).clips(11, by=by)[:]["image"][:, :, 0, 0, 0]
    assert played.tolist() == [list(range(11)), backwards][order]


@pytest.mark.filterwarnings("ignore:Row")
@pytest.mark.parametrize("cached", ["frames", "clips"])
@pytest.mark.parametrize("damaged", ["tall1/0.png", "tall1/1.png", "wide0/2.png"])
def test_cached_clips_in_buckets_get_the_same_substitutes(tmp_path, cached, damaged):
    videos = {"tall0": (24, 12), "tall1": (24, 12)} | {f"wide{i}": (12, 24) for i in range(3)}
    for number, (video, size) in enumerate(videos.items()):
        for frame in range(3):
            save(tmp_path / video / f"{frame}.png", 10 * number + frame, size)
    (tmp_path / damaged).write_bytes(b"no image")
    frames = pf.open(tmp_path).resize([(12, 6), (6, 12)])

    def served(clips):
        loader = pf.Loader(clips, 1, on_error="substitute")
        return [(b["index"].tolist(), b["image"].tolist()) for b in loader], len(loader.bad_rows)

    plain = served(frames.clips(3))
    assert (len(plain[0]), plain[1]) == (5, 1)
    kept = frames.cache().clips(3) if cached == "frames" else frames.clips(3).cache()
    assert served(kept) == plain


@pytest.mark.parametrize(
    "keep", ["cache()", "cache(fill='threads')", "encode(np.float32, key='same', axes='NHWC')"]
)
def test_there_may_be_more_stored_buckets_than_open_files(tmp_path, keep):
    pytest.importorskip("resource")
    for number in range(144):
        save(tmp_path / f"{number:03}.png", number, (8 + number // 12, 8 + number % 12))
    code = f"""
        import resource, sys
        import numpy as np, pixfeed as pf

        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        sizes = [(height, width) for height in range(8, 20) for width in range(8, 20)]
        loader = pf.Loader(pf.open(sys.argv[1]).resize(sizes).{keep}, 1, threads=2)
        for epoch in range(2):
            seen = {{batch["image"].shape[1:3]: batch["image"].max() for batch in loader}}
            assert [seen[size] for size in sizes] == list(range(144))
    """
    run_quietly(code, tmp_path)


@pytest.mark.parametrize("before", [[], [pf.Frames(2)]], ids=["whole", "cut"])
def test_the_captions_of_a_clips_frames_are_dropped_together(before):
    captions = [f"frame {i}" for i in range(120)]
    clips = pf.open({"image": numbered(range(120)), "caption": captions}).clips(3, by=None)
    whole, thinned = (
        pf.Loader(clips, 40, transforms=before + after).at(0)["caption"]
        for after in ([], [pf.DropCaption(0.5)])
    )
    changed = [new for new, old in zip(thinned, whole, strict=True) if new != old]
    assert 5 < len(changed) < 35
    assert changed == [[""] * len(whole[0])] * len(changed)


@pytest.mark.parametrize(
    "first",
    ["", "import weakref; weakref.finalize(int, int)", "import torch"],
    ids=["alone", "after a finalizer", "after torch"],
)
@pytest.mark.parametrize("options", ["", "endless=True, threads=3"])
def test_a_script_may_end_while_it_holds_an_iterator(first, options):
    # The order of imports decides the order of what runs at exit.
    if "torch" in first and not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    code = f"""
        {first}
        import numpy as np, pixfeed as pf

        batches = iter(pf.Loader(pf.open(np.zeros((64, 8, 8, 3), np.uint8)), 2, {options}))
        next(batches)
    """
    run_quietly(code)


@pytest.mark.parametrize("grows", ["at the end", "at the start"])
def test_a_concat_may_be_built_one_part_at_a_time(grows):
    values = [i % 251 for i in range(1200)]
    rows = pf.open(numbered(values))
    data, order = rows.select([0]), slice(None, None, 1 if grows == "at the end" else -1)
    for i in range(1, len(values)):
        data = pf.concat([data, rows.select([i])][order])
    assert len(data.fingerprint) == 16
    assert data[:]["image"][:, 0, 0, 0].tolist() == values[order]
    batch = pf.Loader(data.resize(4).cache(), len(values), shuffle=False).at(0)
    assert batch["image"][:, 0, 0, 0].tolist() == values[order]


# Control characters. Each action gets a folder with such a name, which holds a/0.png to b/2.png.

ODD = "odd\nFORGED\x1b[2J\rname"


def damaged(folder):
    (folder / "a" / f"{ODD}.png").write_bytes(b"no image")
    return pf.open(folder)


def of_two_sizes(folder):
    save(folder / "a" / f"{ODD}.png", 0, (12, 20))
    return pf.open(folder)


def opened_file(suffix, content):
    def act(folder):
        (path := folder / f"{ODD}.{suffix}").write_bytes(content)
        return pf.open(path)[0]

    return act


def with_file(name, content):
    def act(folder):
        (folder / name).write_bytes(content)
        return pf.open(folder)[:]

    return act


def split_folders(folder):
    (folder / "a").rename(folder / "train")
    (folder / "b").rename(folder / "test")
    return folder


def array_file(folder, *shape):
    np.save(path := folder / f"{ODD}.npy", np.zeros(shape, np.uint8))
    return path


def arrays_file(folder):
    np.savez(path := folder / "arrays.npz", **{ODD: numbered([1]), "other": numbered([2])})
    return path


def encoded(data, fn=np.float32, **options):
    return data.encode(fn, key="same", axes="NHWC", **options)


def first_batch(data, **options):
    return pf.Loader(data, len(data), **options).at(0)


ACTIONS = {
    "missing": lambda f: pf.open(f / "absent"),
    "empty glob": lambda f: pf.open(f"{f.parent}/odd\nFORGED\x1b*/*.jpg"),
    "no split chosen": lambda f: pf.open(split_folders(f)),
    "unknown split": lambda f: pf.open(split_folders(f), "valid"),
    "unknown field": lambda f: pf.open(f, fields=["depth"]),
    "unknown label": lambda f: pf.open(f, label="species"),
    "unclear axes": lambda f: pf.open(array_file(f, 5, 3, 3, 3)),
    "wrong axes": lambda f: pf.open(array_file(f, 2, 8, 8, 3), axes="NHW"),
    "unclear key": lambda f: pf.open(arrays_file(f)),
    "unknown key": lambda f: pf.open(arrays_file(f), image="absent"),
    "cut npy": opened_file("npy", b"\x93NUMPY\1\0"),
    "cut zip": opened_file("zip", b"PK\3\4" + bytes(40)),
    "cut HDF5": opened_file("h5", b"\x89HDF\r\n\x1a\n" + bytes(40)),
    "cut gzip": opened_file("tar.gz", b"\x1f\x8b\x08\0"),
    "unknown format": opened_file("bin", b"nothing known"),
    "missing caption": with_file("a/0.txt", b"a cat"),
    "bad class file": with_file("a/0.cls", b"\0\1"),
    "bad table": with_file("metadata.jsonl", b"{"),
    "table names a stranger": with_file("metadata.csv", f'file_name,label\n"{ODD}.png",1'.encode()),
    "missing partner": lambda f: pf.open({"image": of_two_sizes(f), "mask": f / "b"}),
    "unequal lengths": lambda f: pf.open({"image": f, "label": [1, 2]}),
    "damaged row": lambda f: damaged(f)[:],
    "damaged row in a Loader": lambda f: first_batch(damaged(f)),
    "substitute": lambda f: first_batch(damaged(f), on_error="substitute"),
    "too many substitutes": lambda f: first_batch(
        damaged(f), on_error="substitute", max_bad_rows=0
    ),
    "damaged row in a fill": lambda f: damaged(f).cache(fill="threads"),
    "damaged row in encode": lambda f: encoded(damaged(f)),
    "damaged row in a bucket": lambda f: damaged(f).resize([(4, 4), (4, 8)])[3],
    "two sizes in a Loader": lambda f: first_batch(of_two_sizes(f)),
    "two sizes in a cache": lambda f: of_two_sizes(f).cache(),
    "two sizes in a clip": lambda f: of_two_sizes(f).clips(4, drop_short=True)[0],
    "box outside a file": lambda f: pf.open(f).resize(4, (0, 0, 9, 9))[0],
    "box outside an array": lambda f: pf.open(array_file(f, 2, 8, 8, 3)).resize(4, (0, 0, 9, 9)),
    "no bucket fits": lambda f: pf.open(f).resize(pf.Buckets([(16, 16)], upscale=False))[0],
    "clips too long": lambda f: pf.open(f).clips(9),
    "uneven sequences": lambda f: damaged(f).clips(),
    "a frame twice": lambda f: damaged(f).select([3, 3]).clips(2),
    "clips without folders": lambda f: pf.open(array_file(f, 2, 8, 8, 3)).clips(2),
    "concat of other fields": lambda f: pf.concat([pf.open(f), pf.open(f / "a")]),
    "concat of other channels": lambda f: pf.concat([pf.open(f), pf.open(f, mode="L")]),
    "encoder gives NaN": lambda f: encoded(pf.open(f), lambda x: x * np.float32("nan")),
    "no encoder": lambda f: encoded(pf.open(f), None),
    "unknown class": lambda f: first_batch(
        pf.open((f / "a").rename(f / ODD).parent), plan=pf.Weighted({"absent": 1}, by="label")
    ),
}


@pytest.mark.parametrize("action", ACTIONS)
def test_control_characters_in_names_reach_no_message(tmp_path, action):
    for number in range(6):
        save(tmp_path / ODD / "ab"[number // 3] / f"{number % 3}.png", number)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            ACTIONS[action](tmp_path / ODD)
            messages = []
        except (pf.DataError, ValueError, TypeError) as error:
            messages = [str(error), *getattr(error, "__notes__", ())]
    messages += [str(each.message) for each in seen]
    assert messages
    for message in messages:
        assert not any(raw in message for raw in ("\nFORGED", "\x1b", "\r")), ascii(message)
