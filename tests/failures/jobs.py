"""Runs that write to the disk. Each asserts that it got the right bytes."""

import contextlib
import hashlib
import http.server
import io
import os
import shutil
import signal

import numpy as np
from encoders import moments, tokens
from PIL import Image
from published import pack, write_cifar10
from support import joined, random_pixels, save_image

import pixfeed as pf
from pixfeed._catalog.known import cifar
from pixfeed._cli.main import run as run_command

PIXELS, LABELS = random_pixels(150, 12, 12, 3), np.arange(150) // 50
TEXTS = ["x" * (row % 5) + str(row % 20) for row in range(48)]


class Job:
    """`place` is a trial's own folder, which holds the cache folder."""

    skipped = ()  # kinds of trials

    def prepare(self, place):
        """Puts there what the first run finds."""

    def run(self, place):
        raise NotImplementedError

    def check_remains(self, place):
        """Asserts what must hold even before the next run."""

    def check_result(self, place):
        """Asserts what `run` cannot, since another process may be at work."""

    def follow_advice(self, place, error):
        """Does as this error about damage says. Most jobs may have none."""
        raise error

    def close(self):
        pass


class Index(Job):
    """It is of a compressed tar, which is expanded first."""

    def __init__(self, sources):
        for row in range(0, 150, 5):
            save_image(sources / f"set/{LABELS[row]}/{row:03}.bmp", PIXELS[row])
        self.archive = pack(sources / "set", sources / "set.tar.gz")

    def run(self, place):
        rows = pf.open(self.archive)[:]
        np.testing.assert_array_equal(rows["image"], PIXELS[::5])
        np.testing.assert_array_equal(rows["label"], LABELS[::5])


class Pixels(Job):
    """A Loader fills some of the cache, and `fill=` the rest."""

    def __init__(self, sources):
        np.save(sources / "pixels.npy", PIXELS)
        self.data = pf.open(sources / "pixels.npy")
        self.expected = np.stack([Image.fromarray(p).resize((9, 9), Image.LANCZOS) for p in PIXELS])

    def run(self, place):
        with pf.Loader(self.data.resize(9).cache().select(slice(0, 60, 2)), 8, threads=2) as loader:
            rows = joined(loader)
        np.testing.assert_array_equal(rows["image"], self.expected[2 * rows["index"]])
        whole = self.data.resize(9).cache(fill="threads")
        np.testing.assert_array_equal(whole[:]["image"], self.expected)


class Latents(Job):
    """Two outputs in three pieces, and text of varying length."""

    def __init__(self, sources):
        np.save(sources / "pixels.npy", PIXELS[:48])
        self.data = pf.open({"image": sources / "pixels.npy", "caption": TEXTS})

    def run(self, place):
        rows = _encoded(self.data).encode(tokens, key="text", field="caption")[:]
        np.testing.assert_array_equal(rows["image"], moments(PIXELS[:48])[0])
        np.testing.assert_array_equal(rows["corner"], PIXELS[:48, 0, 0])
        found = rows["caption"][rows["caption_mask"]]
        np.testing.assert_array_equal(found, np.concatenate(tokens(TEXTS)))

    def follow_advice(self, place, error):
        assert "data.encode again" in str(error), error
        if "delete it" in str(error):
            os.unlink(str(error).partition(" is damaged")[0])


class Growth(Job):
    """A source has lost rows and gained others. It is encoded and pruned, and loses no latent."""

    skipped = ("damage", "read_only")  # these are for Latents

    def __init__(self, sources):
        self.path, self.before = sources / "pixels.npy", sources / "before"
        np.save(self.path, PIXELS[:32])
        os.environ["PIXFEED_CACHE"] = str(self.before)
        _encoded(pf.open(self.path))
        np.save(self.path, PIXELS[8:48])

    def prepare(self, place):
        shutil.copytree(self.before, place / "cache", dirs_exist_ok=True)

    def run(self, place):
        rows = _encoded(pf.open(self.path))[:]
        np.testing.assert_array_equal(rows["image"], moments(PIXELS[8:48])[0])
        _command("cache", "prune", "--unused-by", self.path)

    def check_remains(self, place):
        rows = _encoded(pf.open(PIXELS[8:32]), None)[:]
        np.testing.assert_array_equal(rows["image"], moments(PIXELS[8:32])[0])

    def check_result(self, place):
        _encoded(pf.open(self.path), None)


def _encoded(data, fn=lambda pixels: {"image": moments(pixels), "corner": pixels[:, 0, 0]}):
    return data.encode(fn, key="toy", axes="NHWC", batch_size=4)


class Download(Job):
    """A small CIFAR-10, from a server in a process of its own."""

    def __init__(self, sources):
        self.expected, _ = write_cifar10(sources / "cifar-10-batches-bin", 12, ".bin")
        content = pack(sources / "cifar-10-batches-bin", sources / "a.tar.gz").read_bytes()

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

        with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
            self.server = os.fork()
            if not self.server:
                parent, server.timeout = os.getppid(), 1
                with contextlib.redirect_stderr(io.StringIO()):
                    while os.getppid() == parent:
                        server.handle_request()
                os._exit(0)
        address = f"http://127.0.0.1:{server.server_port}"
        os.environ |= {"PIXFEED_MIRROR": address, "no_proxy": "127.0.0.1"}
        checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
        remote = cifar._TEN.remote._replace(checksum=checksum, bases=(f"{address}/",))
        cifar._TEN = cifar._TEN._replace(remote=remote)

    def run(self, place):
        np.testing.assert_array_equal(pf.load("cifar10")[:]["image"], self.expected[:60])

    def follow_advice(self, place, error):
        [path] = place.glob("cache/datasets/cifar10/*.tar.gz")
        assert path.name in str(error), error
        path.unlink()

    def close(self):
        os.kill(self.server, signal.SIGKILL)
        os.waitpid(self.server, 0)


class Export(Job):
    """It replaces an older export, in each format by turns, and must equal an undisturbed one."""

    DESTINATIONS = "out.npy", "out", "out.h5", "out.zip"
    skipped = ("damage",)  # it keeps nothing in the cache

    def __init__(self, sources):
        self.sources, self.turn, self.wholes = sources, 0, {}
        for seed, age in enumerate(["old", "new"]):
            rows = {"image": random_pixels(6, 16, 16, 3, seed=seed), "label": np.arange(6) % 2}
            np.savez(sources / f"{age}.npz", **rows, class_names=[age, "other"])
            for name in self.DESTINATIONS:
                (home := sources / age / name).mkdir(parents=True)
                self._export(age, home / name)
                self.wholes[age, name] = _contents(home)

    def prepare(self, place):
        self.turn += 1
        self.name = self.DESTINATIONS[self.turn % len(self.DESTINATIONS)]
        shutil.copytree(self.sources / "old" / self.name, place / "home")

    def run(self, place):
        self._export("new", place / "home" / self.name)

    def check_remains(self, place):
        if (place / "home" / self.name).exists():
            assert _contents(place / "home") in [self.wholes[a, self.name] for a in ("old", "new")]

    def check_result(self, place):
        assert _contents(place / "home") == self.wholes["new", self.name]

    def _export(self, age, destination):
        _command("export", self.sources / f"{age}.npz", destination, "--overwrite", "--threads", 2)


class Save(Export):
    """`data.save` replaces an older folder."""

    DESTINATIONS = ("saved",)

    def _export(self, age, destination):
        try:
            pf.open(self.sources / f"{age}.npz").save(destination, overwrite=True)
        except OSError as error:
            raise pf.DataError(str(error)) from error


def _command(*arguments):
    told = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(told):
        if run_command(list(map(str, arguments))):
            raise pf.DataError(told.getvalue())


def _contents(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path: (folder / path).read_bytes() for path in files if path.parts[0][0] != "."}


JOBS = {
    each.__name__.lower(): each for each in (Index, Pixels, Latents, Growth, Download, Export, Save)
}
