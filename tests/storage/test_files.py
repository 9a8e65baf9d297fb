import os
import sys

import numpy as np
import pytest
from support import run_python

import pixfeed as pf
from pixfeed._io.files import File
from pixfeed._io.listing import list_files
from pixfeed._kernels import reading

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture(params=["kernel", "python"])
def files(request, tmp_path, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(reading, "_LIBC", None)
    rng = np.random.default_rng(0)
    (tmp_path / "größe").mkdir()
    for i, size in enumerate([0, 1, 100, 5000, 70_000]):
        (tmp_path / "größe" / f"{i} ü.bin").write_bytes(rng.bytes(size))
    return list_files([str(tmp_path)])[0]


def read_whole(files):
    which = np.arange(len(files))
    return files.read(which, np.zeros_like(which), files.sizes)


@pytest.mark.parametrize("count", [0, 1, 2, 300])
def test_ranges_come_back_in_the_order_asked(files, count):
    rng = np.random.default_rng(count)
    which = rng.integers(len(files), size=count)
    offsets = rng.integers(files.sizes[which] + 1)
    sizes = rng.integers(files.sizes[which] - offsets + 1)
    contents = [file.read(0, file.size) for file in files]
    expected = [contents[i][at : at + n] for i, at, n in zip(which, offsets, sizes, strict=True)]
    assert list(map(bytes, files.read(which, offsets, sizes))) == expected


@pytest.mark.parametrize("edit", ["time", "size"])
def test_a_changed_file_is_named(files, edit):
    file = files[2]
    if edit == "size":
        os.truncate(file.path, file.size + 1)
    os.utime(file.path, ns=(0, file.modified + 1000 * (edit == "time")))
    with pytest.raises(pf.DataError, match="2 ü.bin has changed"):
        read_whole(files)


def test_a_missing_file_is_named(files):
    os.remove(files[4].path)
    with pytest.raises(pf.DataError, match="Cannot read .*4 ü.bin"):
        read_whole(files)


@pytest.mark.parametrize(("offset", "size"), [(1, 100), (-1, 5), (0, -1), (0, 1 << 60)])
def test_a_range_outside_its_file_is_refused(files, offset, size):
    with pytest.raises(pf.DataError, match="2 ü.bin"):
        files.read(np.array([3, 2]), np.array([0, offset]), np.array([10, size]))


@linux_only
def test_no_descriptor_outlives_a_read(files):
    read_whole(files)
    before = len(os.listdir("/proc/self/fd"))
    read_whole(files)
    os.truncate(files[3].path, 1)
    with pytest.raises(pf.DataError):
        read_whole(files)
    assert len(os.listdir("/proc/self/fd")) <= before


@linux_only
def test_the_kernel_needs_no_help_with_sound_files(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).write_text(name * 3)
    monkeypatch.delattr(File, "open")
    assert read_whole(list_files([str(tmp_path)])[0]).buffer.tobytes() == b"aaabbb"


@linux_only
def test_a_map_is_read_only_and_lives_as_long_as_its_views(tmp_path):
    def is_mapped():
        with open("/proc/self/maps") as maps:
            return str(tmp_path) in maps.read()

    (tmp_path / "a").write_bytes(b"abcdef")
    view = File.at(tmp_path / "a").mapped[2:]
    assert view.tobytes() == b"cdef"
    assert not view.flags.writeable
    assert is_mapped()
    del view
    assert not is_mapped()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX")
def test_a_thousand_shards_work_under_a_limit_of_256_open_files(tmp_path):
    for i in range(1000):
        (tmp_path / f"{i:04}").write_bytes(bytes([i % 256]))
    code = """
        import resource, sys
        import numpy as np
        from pixfeed._io.listing import list_files

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        files, which = list_files(sys.argv[1:])[0], np.arange(1000)
        maps = [file.mapped for file in files]
        print(np.concatenate(maps).sum(), files.read(which, which * 0, files.sizes).buffer.sum())
    """
    assert run_python(code, tmp_path).split() == [str(sum(i % 256 for i in range(1000)))] * 2


@linux_only
@pytest.mark.parametrize("pattern", ["set/**/*.png", "**/*.png", "s*/**/**/*.png", "set/**"])
def test_a_glob_gives_each_file_once_despite_circles_of_links(tmp_path, monkeypatch, pattern):
    monkeypatch.chdir(tmp_path)
    names = ["0.png", "a/1.png", "a/[x]/2.png", "b/3.png"]
    for name in *names, ".hidden/4.png":
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).touch()
    for folder in "ab":
        (tmp_path / "set" / folder / "up").symlink_to("..")
    assert list(list_files([pattern]).files.names) == names


@pytest.mark.parametrize("pattern", ["", "*/*.png", "**/*.png", "**", "{a,b}/*"])
def test_an_unreadable_folder_is_not_passed_over(tmp_path, monkeypatch, pattern):
    for folder in "a", "b", "lost+found":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "0.png").touch()
    closed, scandir = {"lost+found"}, os.scandir

    def guarded(path):  # a mode would not stop root
        if os.path.basename(path) in closed:
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert list(list_files([str(tmp_path / pattern)]).files.names) == ["a/0.png", "b/0.png"]
    closed.add("b")
    with pytest.raises(pf.DataError, match="Cannot read .*b: Permission denied"):
        list_files([str(tmp_path / pattern)])
