import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import random_pixels, run_python, save_image

from pixfeed._io import staging

DESTS = ["out", "out.zip", "out.h5", "out.npy"]
posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals, limits or links")


def names(folder="."):
    return sorted(os.listdir(folder))


@pytest.fixture
def plain():
    np.save("plain.npy", random_pixels(4, 8, 8, 3, seed=5))
    return "plain.npy"


@pytest.mark.parametrize("dest", DESTS)
def test_only_overwrite_replaces_and_nothing_old_stays(export, refused, arrays, plain, dest):
    export("rich.npz", dest, "--fields", "image,label")
    assert "--overwrite" in refused(plain, dest)
    report, found = export(plain, dest, "--overwrite"), {}
    exec("import pixfeed as pf;" + report["python"], found)
    np.testing.assert_array_equal(found["data"][:]["image"], np.load(plain))
    assert list(found["data"].fields) == ["image"]
    assert names() == [dest, "plain.npy", "rich.npz"]


def test_a_stray_label_file_is_not_taken_over(refused, plain):
    np.save("out-labels.npy", np.arange(4))
    assert "out-labels.npy exists" in refused(plain, "out.h5")


def test_two_exports_never_share_their_labels(export, refused, arrays, plain):
    export("rich.npz", "out.npy")
    assert "another stem" in refused(plain, "out.h5", "--overwrite")


def test_no_other_folder_is_ever_replaced(export, refused, plain):
    save_image(Path("mine/00000000.png"), random_pixels(8, 8, 3))
    Path("mine/dataset.json").write_text('{"labels": null}')
    export(plain, "edited")
    Path("edited/notes.txt").write_text("Mine too.")
    Path("folder.zip").mkdir()
    Path("file").write_text("Mine.")
    for dest in "mine", "edited":
        assert "never replaced" in refused(plain, dest, "--overwrite")
    for dest in "folder.zip", "file", ".", "..", "mine/..", Path.cwd():
        assert "Error" in refused(plain, dest, "--overwrite")
    Path("empty").mkdir()
    export(plain, "empty")
    assert len(names("empty")) == 5


@posix
def test_the_source_is_never_replaced(export, refused, plain):
    export(plain, "pngs")
    np.save("x_train.npy", np.load(plain))
    for labels in "y_train.npy", "plain-labels.npy":
        np.save(labels, np.arange(4))
    Path("links").mkdir()
    Path("links/a.png").symlink_to("../pngs/00000000.png")
    Path("alias").symlink_to("pngs")
    for source, dest in [
        (plain, plain),
        ("pla*n.npy", "pngs/../plain.npy"),
        (plain, "plain-labels.npy"),
        (plain, "plain.h5"),
        ("x_train.npy", "y_train.npy"),
        ("pngs", "pngs"),
        ("image=pngs/*1.png", "pngs"),
        ("alias", "pngs"),
        ("links", "pngs"),
    ]:
        assert "part of the source" in refused(source, dest, "--overwrite")
    assert "inside the source" in refused("pngs", "alias/out.zip")
    assert "is a link" in refused(plain, "alias", "--overwrite")
    assert "may be part of the data" in refused("gmm", plain, "--root", ".", "--overwrite")


@pytest.mark.parametrize("dest", DESTS)
def test_a_bad_row_leaves_the_older_export(export, refused, plain, dest):
    export(plain, dest)
    for row in range(30):
        save_image(Path(f"in/{row:02}.png"), random_pixels(8, 8, 3))
    Path("in/22.png").write_bytes(Path("in/22.png").read_bytes()[:90])
    assert "22.png" in refused("in", dest, "--overwrite")


@posix
def test_a_full_disk_leaves_nothing():
    np.savez("in.npz", image=random_pixels(300, 32, 32, 3), caption=["x" * 400] * 300)
    code = """
        import resource, sys
        from pixfeed._cli.main import run

        run(["export", "in.npz", "first.h5", "--limit", "1", "--fields", "image"])  # compiles
        sys.stderr = sys.stdout
        for size in 100_000, 3000:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
            for dest in "out", "out.zip", "out.h5", "out.npy", "out.h5 --format nem":
                assert run(["export", "in.npz", *dest.split()]) == 1
    """
    assert run_python(code).count("Nothing was changed") == 10
    assert names() == ["first.h5", "in.npz"]


def test_too_little_room_is_noticed_before_the_work(refused):
    assert "B free" in refused("gmm", "out.npy", "--set", "rows=1000000000000000")


@posix
def test_a_running_export_is_respected_and_a_killed_one_cleared_away(export, capsys, plain):
    code = """if True:
        import pathlib, sys
        from pixfeed._io.staging import staged

        with staged(pathlib.Path("out.npy"), [], lambda: None) as folder:
            (folder / "out.npy").write_text("half")
            print(flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(AssertionError, match="Another export is writing"):
            export(plain, "out.npy")
        writer.send_signal(signal.SIGKILL)
    assert names() == [".out.npy.pixfeed-partial", "plain.npy"]
    export(plain, "out.npy")
    assert names() == ["out.npy", "plain.npy"]


def test_an_export_that_ends_as_another_begins_is_named(monkeypatch):
    def opening(path, *arguments):
        if str(path).endswith("lock"):
            Path(path).parent.rmdir()
        return plain_open(path, *arguments)

    plain_open = os.open
    monkeypatch.setattr(os, "open", opening)
    with pytest.raises(FileExistsError, match="Another export is writing"):
        replace_with({"a": "new"})
    assert names() == []


def state():
    return {path.name: path.read_text() for path in Path().glob("a*")}


def replace_with(files):
    with staging.staged(Path("a"), ["a-1", "a-2", "a-3"], lambda: None) as folder:
        for name, text in files.items():
            (folder / name).write_text(text)


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("survived", range(7))
def test_a_stop_at_any_rename_is_undone(survived, killed, monkeypatch):
    old, new = dict.fromkeys(["a", "a-1", "a-2"], "old"), dict.fromkeys(["a", "a-1", "a-3"], "new")
    replace_with(old)
    rename, renames = Path.replace, []

    def stopping(path, target):
        renames.append(path)
        if len(renames) == survived + 1:
            if killed:
                patch.setattr(staging, "_clear", lambda stage: None)
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stopping)
        with pytest.raises(KeyboardInterrupt):
            replace_with(new)
    if killed:
        assert state() == old or "a" not in state()
        with pytest.raises(ZeroDivisionError), staging.staged(Path("a"), [], lambda: 1 / 0):
            pass
    assert (state(), names()) == (old, sorted(old))
    replace_with(new)
    assert (state(), names()) == (new, sorted(new))
