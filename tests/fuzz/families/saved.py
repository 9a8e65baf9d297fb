"""What pixfeed itself has saved: the files of the cache folder, a dataset, and a loader's state."""

import contextlib
import json
import os
from pathlib import Path

import numpy as np
from encoders import moments, tokens
from fuzz.mutations import extreme, mutate
from fuzz.target import Target
from support import random_pixels

import pixfeed as pf
from pixfeed._dataset.save.layout import checksum
from pixfeed._io.index import stored_index
from pixfeed._io.keyed_store import KeyedStore
from pixfeed._io.row_store import RowStore
from pixfeed._io.shards import Items, OutputSpec

PIXELS = random_pixels(12, 12, 12, 3)
ROWS, BYTES = np.arange(12), PIXELS.reshape(12, -1)
JSON_WORDS = b"null", b"true", b"-", b"1e999", b"NaN", b".5", b"[]", b"{}", b'""', b"[" * 1100


class CacheFiles(Target):
    """An input is a byte that says which file, and then its content. Its time stays as it was.

    Making a file again takes far longer than reading it, and is left to `tests/failures`.
    """

    quick = 300
    patterns = ()

    def __init__(self, folder):
        super().__init__(folder)
        self.cache = os.environ["PIXFEED_CACHE"] = str(folder / "kept")  # between inputs
        self.make()
        self.paths = [next(Path(self.cache).glob(each)) for each in self.patterns]
        self.contents = [path.read_bytes() for path in self.paths]

    def make(self):
        raise NotImplementedError

    def use(self):
        raise NotImplementedError

    def valid(self):
        return [bytes([i]) + content for i, content in enumerate(self.contents)]

    def mutated(self, data, rng):
        return data[:1] + mutate(data[1:], rng, self.contents, self.words)

    def read(self, data):
        os.environ["PIXFEED_CACHE"] = self.cache
        for i, path in enumerate(self.paths):
            path.write_bytes(data[1:] if i == data[0] else self.contents[i])
            os.utime(path, (1, 1))
        return self.use()


class Index(CacheFiles):
    patterns = "index/*.arrays", "index/*.seal"

    def make(self):
        places = np.array([(0, 30), (30, 9)], [("offset", "i8"), ("size", "u4")])
        self.arrays = {"0/0/places": places, "0/labels": np.arange(600)}
        stored_index("key", lambda: self.arrays, "")
        os.utime(next(Path(self.cache).glob(self.patterns[0])), (1, 1))
        self.use()  # the seal now holds that time, and no clock's

    def use(self):
        def build():
            raise pf.DataError("It would be built again.")

        return stored_index("key", build, "")

    def judge(self, data, result):
        assert result.keys() == self.arrays.keys()
        assert all(_same(result[name], array) for name, array in self.arrays.items())


class Pixels(CacheFiles):
    patterns = ("rows/key",)

    def make(self):
        self.use().put(ROWS, BYTES)

    def use(self):
        return RowStore("rows/key", *BYTES.shape, salt=5)

    def judge(self, data, store):
        believed = np.ones(len(ROWS), bool)
        believed[store.missing(ROWS)] = False
        assert _same(store.data.reshape(BYTES.shape)[believed], BYTES[believed])
        assert believed.all() or data not in self.samples
        return "read" if believed.all() else "read in part"


class Latents(CacheFiles):
    patterns = "latents/*/*.index", "latents/*/*.rows"
    words = JSON_WORDS
    keys = np.arange(1, 25, dtype=np.uint64).reshape(12, 2) * np.uint64(0x9E3779B97F4A7C15)
    rows = Items.packed(BYTES[:, :10].reshape(-1, 2), np.array([0, 10] + [5] * 10))

    def make(self):
        store = KeyedStore(Path(self.cache, "latents/key"), {})
        store.put(self.keys, {"text": OutputSpec((None, 2), "uint8")}, {"text": self.rows})

    def use(self):
        found = []
        for shard, rows, slots in KeyedStore(self.paths[0].parent, {}).find(self.keys).by_shard():
            items, damaged = shard.read("text", slots)
            sound = ~np.isin(slots, damaged)
            found += zip(rows[sound], items.take(sound).each(), strict=True)
        return found

    def judge(self, data, found):
        expected = list(self.rows.each())
        assert all(_same(values, expected[row]) for row, values in found)
        assert len(found) == len(ROWS) or data not in self.samples
        return "read" if len(found) == len(ROWS) else "read in part"


class Folder(CacheFiles):
    """What `data.save` writes. Half of the edited manifests get a right checksum."""

    quick = 150
    patterns = "saved/pixfeed.json", "saved/index.*", "saved/shard-00000.*", "saved/captions-*"
    words = JSON_WORDS

    def make(self):
        texts = [["a", "bcd"], "ef"] * 3
        data = pf.open({"image": PIXELS[:6], "caption": texts, "label": ROWS[:6]}).resize([(4, 6)])
        data = data.encode(moments, key="vae", axes="NHWC").encode(tokens, key="t", field="caption")
        data.save(Path(self.cache, "saved"))
        self.expected = self.use()

    def mutated(self, data, rng):
        if data[0] or rng.random() < 0.5:
            return super().mutated(data, rng)
        manifest = json.loads(data[1:])
        parent, key = rng.choice(list(_places_in(manifest)))
        odd = [None, True, -1, 0.5, "", "image", "latent", "float64", "O", [], {}, [None]]
        parent[key] = rng.choice([rng.choice(odd), rng.randrange(9), extreme(rng, 70)])
        return data[:1] + json.dumps(manifest | {"checksum": checksum(manifest)}).encode()

    def use(self):
        return pf.open(Path(self.cache, "saved"))[:]

    def judge(self, data, rows):
        if all(name in rows and _same(rows[name], each) for name, each in self.expected.items()):
            return "read"
        said = json.loads(data[1:])  # only an edit with a right checksum may change the rows
        assert said["checksum"] == checksum(said) != json.loads(self.contents[0])["checksum"]
        return "read as edited"


def _places_in(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _places_in(tree[key])


class State(Target):
    """An input is a byte that says which loader, and then a JSON object."""

    quick = 2000

    def __init__(self, folder):
        super().__init__(folder)
        data = pf.open({"image": PIXELS, "label": np.arange(12) % 3})
        settings = [
            (data, {"seed": 7}),
            (data, {"plan": pf.Weighted([1, 2, 3], by="label"), "endless": True}),
            (data.resize([(12, 12), (4, 8)]), {}),
        ]
        self.pairs = [[pf.Loader(d, 5, threads=0, **o) for _ in "ab"] for d, o in settings]

    def valid(self):
        for i, (loader, _) in enumerate(self.pairs):
            next(iter(loader))
            yield bytes([i]) + json.dumps(loader.state_dict()).encode()

    def mutated(self, data, rng):
        if rng.random() < 0.5:
            state = json.loads(data[1:])
            key = rng.choice([*state, "position"])
            odd = [None, True, False, 1.0, float("nan"), "", "1", [], {}, [1, 2], "endless", -1]
            state[key] = rng.choice([rng.choice(odd), rng.randrange(40), extreme(rng, 70)])
            return data[:1] + json.dumps(state).encode()
        while True:  # text that is no JSON never reaches pixfeed
            text = mutate(data[1:], rng, self.samples, JSON_WORDS)
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(json.loads(text), dict):
                    return data[:1] + text

    def read(self, data):
        loader = self.pairs[data[0]][0]
        loader.load_state_dict(json.loads(data[1:]))
        return loader.position, loader.random_labels(2), next(iter(loader))["index"]

    def judge(self, data, result):
        said, sound = json.loads(data[1:]), json.loads(self.samples[data[0]][1:])
        for key in "version", "dataset", "rows", "seed", "order":
            assert repr(said[key]) == repr(sound[key])
        assert repr(said["position"]) == repr(result[0])
        if said["position"] % 12:
            assert all(
                said.get(key) == sound[key] for key in sound.keys() & {"global_batch", "last"}
            )
        placed = self.pairs[data[0]][1]
        placed.position = said["position"]
        assert _same(result[2], next(iter(placed))["index"])


def _same(first, second):
    return first.dtype == second.dtype and np.array_equal(first, second)


TARGETS = {"index": Index, "pixels": Pixels, "latents": Latents, "folder": Folder, "state": State}
