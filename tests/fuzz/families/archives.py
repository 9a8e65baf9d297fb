"""The indexes of zips and tars, and the members that they lead to."""

import io
import os
import posixpath
import stat
import struct
import tarfile
import warnings
import zipfile
import zlib
from unittest import mock

import numpy as np
from fuzz.mutations import mutate
from fuzz.target import Target

import pixfeed as pf
from pixfeed._formats.images.shards import shipped
from pixfeed._formats.images.shards.scan import ShardIndex, scan
from pixfeed._io.archives import ArchiveMembers, Archives
from pixfeed._io.files import File, FileSet

# A member is bytes, None for a folder, or the target of a symbolic link.
_TREES = [
    {"cat/": None, "cat/1.png": b"first" * 9, "dog/2.png": b"second"},
    {"é/1.png": b"first", "é/1.txt": b"", ".hidden": b"clutter"},
    {"a/1.png": b"first", "b/2.png": "../a/1.png", "c": "a"},
    {f"{'long' * 20}/{'name' * 8}.png": b"first", "2.png": b"second"},
]
_PATHS = (b"../", b"/", b"./", b"..", b"\\", b"a", b"c", b"a/1.png")


class Archive(Target):
    def read(self, data):
        files = FileSet.of([File.at(self.file(data))])
        index = ShardIndex(scan(files[0], "input", lambda _: None))
        if index.summary["damage"]:
            raise pf.DataError(index.summary["damage"])
        archives = Archives(files, files.take([]), files)
        members = ArchiveMembers(archives, index.names, index.places, index.image_sizes)
        contents = members.read(np.arange(len(members)))
        assert all(bytes(a).startswith(b) for a, b in zip(contents, index.kept(), strict=True))
        return dict(zip(members.names, map(bytes, contents), strict=True))

    def judge(self, data, result):
        """No file is lost, and each name leads to these bytes."""
        with warnings.catch_warnings(action="ignore"):
            tree = self.unpacked(data)
        for name in tree:
            if not _is_hidden(name):
                assert result.get(name) == _follow(tree, name)
        for name, content in result.items():
            assert content == _follow(tree, name)

    def renamed(self, rng):
        """A sound tree but for one name or target."""
        tree = dict(rng.choice(_TREES))
        name = rng.choice(list(tree))
        is_target = isinstance(tree[name], str) and rng.random() < 0.7
        text = mutate((tree[name] if is_target else name).encode(), rng, words=_PATHS)
        text = text[:9000].decode(errors="ignore")
        return tree | ({name: text} if is_target else {text: tree.pop(name)})


def _clean(name):
    return posixpath.normpath("/" + name).lstrip("/")


def _is_hidden(name):
    return any(part[:1] in ("", ".") for part in name.split("/"))


def _follow(tree, path, depth=0):
    """The bytes at a path, or None for a folder."""
    if isinstance(tree.get(path), bytes):
        return tree[path]
    assert depth <= 40
    parts, at = path.split("/"), ""
    for i, part in enumerate(parts):
        at = posixpath.normpath(posixpath.join(at, part) or ".").removeprefix("./")
        assert at.split("/")[0] not in ("..", ""), "it leaves the archive"
        if isinstance(target := tree.get(at), str):
            rest = posixpath.join(posixpath.dirname(at), target, *filter(None, parts[i + 1 :]))
            return _follow(tree, rest, depth + 1)
    return tree.get(at)


class Zip(Archive):
    words = (b"PK\1\2", b"PK\3\4", b"PK\5\6", b"PK\6\6", b"PK\6\7", b"PK\7\x08", b"/", b".")

    def valid(self):
        for tree in _TREES:
            yield self.packed(tree, zipfile.ZIP_STORED)
            yield self.packed(tree, zipfile.ZIP_DEFLATED)
        with mock.patch("zipfile.ZIP64_LIMIT", 5):
            large = self.packed(_TREES[0], zipfile.ZIP_DEFLATED)
        streamed = self.packed(_TREES[0], zipfile.ZIP_DEFLATED, _Pipe)
        yield from (large, streamed)

    def packed(self, tree, method, sink=io.BytesIO):
        stream = sink()
        with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(stream, "w") as archive:
            for name, content in tree.items():
                info = zipfile.ZipInfo(name)
                info.external_attr = (stat.S_IFLNK if isinstance(content, str) else 0) << 16
                archive.writestr(info, content or b"", method)
        return stream.getvalue()

    def mutated(self, data, rng):
        how = rng.random()
        if how < 0.15:
            return self.packed(self.renamed(rng), zipfile.ZIP_DEFLATED)
        if how < 0.5:
            return super().mutated(data, rng)
        start, stop = data.index(b"PK\1\2"), data.rindex(b"PK\5\6")  # the list, with its length
        listed = mutate(data[start:stop], rng, words=self.words)
        end = bytearray(data[stop:])
        struct.pack_into("<I", end, 12, len(listed))
        return data[:start] + listed + end

    def unpacked(self, data):
        tree = {}
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            end = data[-22 - len(archive.comment) :]
            count = int.from_bytes(end[10:12], "little")
            assert end[:4] != b"PK\5\6" or count in (len(archive.infolist()), 0xFFFF)
            for info in archive.infolist():
                name = info.filename.replace("\\", "/")
                own_flag = data[info.header_offset + 7] & 8  # of UTF-8, in the member's header
                if bool(own_flag) != bool(info.flag_bits & 0x800):
                    old, new = ("cp437", "utf-8") if own_flag else ("utf-8", "cp437")
                    info.orig_filename = info.orig_filename.encode(old).decode(new, "replace")
                if not info.flag_bits & 0x800:  # UTF-8 is often written without its flag
                    spelled = name.encode("cp437")
                    name = (
                        name if "\ufffd" in spelled.decode(errors="replace") else spelled.decode()
                    )
                if name.endswith("/") or not _clean(name):
                    assert not info.file_size, "a folder with content"
                elif name != ".hidden" and (info.file_size or not _is_hidden(_clean(name))):
                    info.flag_bits &= ~0x60  # these claim what the checksum disproves
                    content = archive.read(info) if info.file_size or info.CRC else b""
                    is_link = stat.S_ISLNK(info.external_attr >> 16)
                    tree[_clean(name)] = _text(content) if is_link else content
        return tree


def _text(data):
    return data.decode(errors="surrogateescape")


class _Pipe(io.BytesIO):
    """Makes zipfile put each member's sizes after it."""

    def seek(self, *_):
        raise OSError


class _Header(tarfile.TarInfo):
    """tarfile looks for a name's prefix in every dialect, but only ustar has one.

    It also gives up on a bad mode, owner, time or device, none of which matters to the content.
    """

    @classmethod
    def frombuf(cls, buf, encoding, errors):
        if len(buf) == 512 and tarfile.nti(buf[148:156]) in tarfile.calc_chksums(buf) and any(buf):
            buf = bytearray(buf)
            buf[100:124], buf[136:148], buf[329:345] = bytes(24), bytes(12), bytes(16)
            buf = bytes(buf[:148] + b"%06o\0 " % tarfile.calc_chksums(buf)[0] + buf[156:])
        info = super().frombuf(buf, encoding, errors)
        if buf[257:263] != b"ustar\0":
            info.name = _text(buf[:100].partition(b"\0")[0])
        return info


class Tar(Archive):
    words = (b"path=", b"size=", b"linkpath=", b"\n", b"/", b"\x80", b"\0" * 512)
    fields = ((0, 16), (124, 136), (156, 157), (157, 170), (257, 265), (345, 360))

    def valid(self):
        for kind in tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT:
            yield from (self.packed(tree, kind) for tree in _TREES)
        yield self.packed({"1.png": b"first", "2.png": "=1.png"}, pax_headers={"comment": "all"})
        yield self.packed({"1.png": b"first"}) + self.packed({"2.png": b"second"})

    def packed(self, tree, kind=tarfile.PAX_FORMAT, **options):
        stream = io.BytesIO()
        with tarfile.open(None, "w", stream, format=kind, **options) as archive:
            for name, content in tree.items():
                info = tarfile.TarInfo(name)
                if isinstance(content, str):
                    info.type = tarfile.LNKTYPE if content[:1] == "=" else tarfile.SYMTYPE
                    info.linkname = content.removeprefix("=")
                elif content is None:
                    info.type = tarfile.DIRTYPE
                else:
                    info.size = len(content)
                archive.addfile(info, io.BytesIO(content) if info.size else None)
            return stream.getvalue() + bytes(1024)

    def mutated(self, data, rng):
        how = rng.random()
        if how < 0.15:
            return self.packed(self.renamed(rng))
        if how < 0.3:
            return super().mutated(data, rng)
        blocks = [bytearray(data[at : at + 512]) for at in range(0, len(data), 512)]
        at = rng.randrange(len(blocks) - 1)
        block, is_header = blocks[at], blocks[at][257:262] == b"ustar"
        if how < 0.45:
            other = rng.choice(self.samples)
            other = other[512 * rng.randrange(len(other) // 512) :][: rng.choice((512, 1024))]
            blocks[at : at + rng.randrange(3)] = [other] * rng.randrange(2)
            return b"".join(blocks)
        start, stop = rng.choice(self.fields) if is_header else (0, len(block.rstrip(b"\0")))
        new = mutate(block[start:stop], rng, words=self.words)
        new = bytes([rng.choice(b"\0 01234567ADKLMSVXgxz")]) if stop - start == 1 else new
        block[start:stop] = new.ljust(stop - start, b"\0")[: stop - start]
        if is_header:
            block[148:156] = b"%06o\0 " % (sum(block[:148]) + 8 * 32 + sum(block[156:]))
        return b"".join(blocks)

    def unpacked(self, data):
        tree, end = {}, 0
        with tarfile.TarFile(
            None, "r", io.BytesIO(data), tarinfo=_Header, ignore_zeros=True
        ) as archive:
            for info in archive:
                gap = (data[at : at + 512] for at in range(end, info.offset, 512))
                skipped = next(filter(any, gap), None)
                assert not skipped or skipped[156:157] == b"g", "tarfile has skipped damage"
                name, target, end = _clean(info.name), info.linkname, info.offset_data
                if info.issym():
                    tree[name] = target
                elif info.islnk():
                    tree[name] = tree.get(_clean(target), "../" * name.count("/") + target)
                elif info.isreg() or info.type not in tarfile.SUPPORTED_TYPES:
                    end += info.size + -info.size % 512
                    if info.pax_headers.get("path", info.name).endswith("/"):
                        assert not info.size, "a folder with content"
                    elif info.type not in b"ADV":  # these describe other members, or the volume
                        tree[name] = archive.extractfile(info).read()
        return tree


class ShippedIndex(Target):
    words = b"null", b"-1", b'"<i8"', b"[]", b"4294967295"

    def valid(self):
        for number, data in enumerate(Tar(self.folder).valid()):
            os.utime(path := self.file(data, f"{number}.tar"), (1, 1))
            file = File.at(path)
            with mock.patch.object(shipped, "digest", return_value="0"):  # paths differ by run
                shipped.ship(file, ShardIndex(scan(file, "", lambda _: None)), self.folder)
            yield (self.folder / f"{number}.tar.0.index").read_bytes()

    def mutated(self, data, rng):
        data = mutate(data[:-4], rng, self.samples, self.words)
        return data + zlib.crc32(data).to_bytes(4, "little")

    def read(self, data):
        return ShardIndex(shipped.parse(data, "input")[0])

    def judge(self, data, result):
        """Whatever passes can be used: each member has a name, a place, and its kept bytes."""
        kept = result.kept()
        assert [len(each) for each in kept] == (kept.stops - kept.starts).tolist()
        assert len(list(result.names)) == len(result.places) == len(result.image_sizes) == len(kept)
        assert all(result.names)


TARGETS = {"shipped index": ShippedIndex, "zip": Zip, "tar": Tar}
