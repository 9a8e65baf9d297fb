"""The files that the cases read. Their names, bytes and times must never change: add new ones.

Fingerprints and the keys of latents cover sizes and bytes, so no compressor or encoder may have a
say. What cannot be written without one is committed in `files/`.
"""

import io
import json
import os
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np

COMMITTED = Path(__file__).parent / "files"
MODIFIED_NS = 1_700_000_000 * 10**9
# None is much taller than wide, where Pillow's versions would resize differently.
SIZES = [(24, 24), (20, 36), (30, 26), (18, 27), (13, 15), (40, 44)]


def pixels(seed, *shape, top=256):
    """RandomState, because NumPy promises its stream, and not that of default_rng."""
    return np.random.RandomState(seed).randint(0, top, shape, np.uint8)


def floats(seed, *shape):
    return pixels(seed, *shape).astype(np.float32) / 256


def _stored_blocks(data):
    blocks = [data[i : i + 0xFFFF] for i in range(0, len(data), 0xFFFF)]
    return b"".join(
        struct.pack("<BHH", i == len(blocks) - 1, len(block), len(block) ^ 0xFFFF) + block
        for i, block in enumerate(blocks)
    )


def gzipped(data):
    end = struct.pack("<II", zlib.crc32(data), len(data))
    return b"\x1f\x8b\x08\0\0\0\0\0\0\xff" + _stored_blocks(data) + end


def png(seed, height, width, channels=3, *, bits=8, top=256):
    """Any bytes are valid under any row filter, so all five are used, except on a mask's ids."""
    rows = pixels(seed, height, 1 + width * channels * bits // 8, top=top)
    rows[:, 0] = np.arange(height) % 5 if top == 256 else 0
    raw, color = rows.tobytes(), {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, color, 0, 0, 0),
        b"IDAT\x78\x01" + _stored_blocks(raw) + struct.pack(">I", zlib.adler32(raw)),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in chunks
    )


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return stream.getvalue()


def tarred(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _with_checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tfrecord(rows):
    """Each value is bytes, or one or more whole numbers."""

    def entry(key, value):
        if isinstance(value, bytes):
            feature = _message(1, _message(1, value))
        else:
            feature = _message(3, _message(1, b"".join(map(_varint, np.ravel(value).tolist()))))
        return _message(1, _message(1, key.encode()) + _message(2, feature))

    examples = (_message(1, b"".join(entry(*item) for item in row.items())) for row in rows)
    return b"".join(
        _with_checksum(struct.pack("<Q", len(each))) + _with_checksum(each) for each in examples
    )


def _below(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def _image_files():
    # More than the 16 rows that a fingerprint samples.
    flat = {f"{i}.png": png(i, 16, 16) for i in range(20)}
    classes = {f"{('cat', 'dog', 'émeu')[i % 3]}/{i}.png": flat[f"{i}.png"] for i in range(18)}
    files = _below("flat", flat) | _below("classes", classes)
    files |= {"classes.zip": zipped(classes), "classes.tar": tarred(classes)}
    files["classes.tar.gz"] = gzipped(files["classes.tar"])
    labels = json.dumps({"labels": [[name, i % 4] for i, name in enumerate(flat)]}).encode()
    files["stylegan.zip"] = zipped(flat | {"dataset.json": labels})
    table = "".join(f"{name},{('red', 'blue')[i % 2]},tile {i}\n" for i, name in enumerate(flat))
    files["table.csv"] = f"file_name,label,text\n{table}".encode()
    files |= _below("table", flat | {"metadata.csv": files["table.csv"]})
    lines = (
        json.dumps({"file_name": name, "label": [i / 4, 1.5], "text": [f"a {i}", f"b {i}"]})
        for i, name in enumerate(flat)
    )
    files |= _below("jsonl", flat | {"metadata.jsonl": "\n".join(lines).encode()})
    files |= _below("splits/train", classes) | _below("splits/val", dict([*classes.items()][1:9]))
    for i in range(18):
        size, stem = SIZES[i % 6], f"{('cat', 'dog')[i % 5 % 2]}/{i}"
        files[f"mixed/{stem}.png"] = png(100 + i, *size)
        files[f"mixed/{stem}.txt"] = f"{i} photo\n{i} café".encode()
        files[f"mixed-masks/{stem}.png"] = png(200 + i, *size, 1, top=5)
    for i in range(8):
        files[f"modes/{i}.png"] = png(300 + i, 8, 8, i % 4 + 1, bits=(8, 16)[i // 4])
        files[f"pairs/{i}.png"] = png(320 + i, 12, 16)
        files[f"pairs/{i}.depth.png"] = png(340 + i, 12, 16, 1)
        files[f"pairs/{i}.mask.png"] = png(360 + i, 12, 16, 1, top=4)
    for i in range(2):
        files[f"celeba/{i}.png"] = png(380 + i, 218, 178, 1)
    for take, size in enumerate([(16, 16), (12, 24), (16, 16)]):
        for i in range(12):  # frame 10 sorts before frame 2, but plays after it
            files[f"frames/take{take}/f{i}.png"] = png(400 + 20 * take + i, *size)
            files[f"frame-masks/take{take}/f{i}.png"] = png(500 + 20 * take + i, *size, 1, top=3)
    for shard in range(2):
        members = {}
        for i in range(5 * shard, 5 * shard + 5):
            members[f"{i:04}.png"] = flat[f"{i}.png"]
            members[f"{i:04}.cls"], members[f"{i:04}.txt"] = b"%d" % (i % 3), b"sample %d" % i
        files[f"webdataset/{shard:02}.tar"] = tarred(members)
    moments = {f"00000/img-mean-std-{i:08}.npy": npy(floats(600 + i, 8, 4, 4)) for i in range(9)}
    labels = json.dumps({"labels": [[name, i % 3] for i, name in enumerate(moments)]}).encode()
    moments["dataset.json"] = labels
    return files | _below("moments", moments) | {"moments.zip": zipped(moments)}


def _array_files():
    images, labels = pixels(700, 20, 8, 8, 3), pixels(701, 20, top=4)
    files = {
        "one.npy": npy(images),
        "one.npy.gz": gzipped(npy(images)),
        "large.npy": npy(pixels(702, 400, 32, 32, 3)),  # so that its fingerprint takes a sample
        "planes.npy": npy(np.asfortranarray(floats(703, 10, 3, 8, 12).astype(">f4"))),
        "clips.npy": npy(pixels(704, 7, 9, 8, 8, 3)),
        "labeled/x_train.npy": npy(images),
        "labeled/y_train.npy": npy(labels),
    }
    for number, rows in (1, slice(7)), (2, slice(7, 11)), (10, slice(11, 20)):
        files[f"shards/part_{number}.npy"] = npy(images[rows])
    arrays = {"x_train": images[:12], "y_train": labels[:12], "x_test": images[12:]}
    arrays |= {"y_test": labels[12:], "class_names": np.array(["a", "b", "c", "d"])}
    files["splits.npz"] = zipped({f"{key}.npy": npy(value) for key, value in arrays.items()})
    for seed, stem in (710, "train"), (720, "t10k"):
        digits = np.pad(pixels(seed, 12, 18, 14), ((0, 0), (5, 5), (7, 7)))
        pair = {f"{stem}-images-idx3-ubyte": idx(digits)}
        pair[f"{stem}-labels-idx1-ubyte"] = idx(pixels(seed + 1, 12, top=10))
        files |= _below("mnist", pair)
        files |= {f"mnist-gz/{name}.gz": gzipped(content) for name, content in pair.items()}
    cifar = {"batches.meta.txt": "".join(f"class{i}\n" for i in range(10)).encode()}
    for i, stem in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        rows = np.hstack([pixels(730 + i, 2, 1, top=10), pixels(740 + i, 2, 3072)])
        cifar[f"{stem}.bin"] = rows.tobytes()
    cifar = _below("cifar-10-batches-bin", cifar)
    return files | cifar | {"cifar-10-binary.tar.gz": gzipped(tarred(cifar))}


def _record_files():
    rows = [{"image": png(800 + i, 8, 8), "label": i % 3, "text": b"row %d" % i} for i in range(18)]
    raw = (
        {"image_raw": each.tobytes(), "height": 6, "width": 8, "depth": 3, "label": i % 2}
        for i, each in enumerate(pixels(830, 9, 6, 8, 3))
    )
    files = {
        "records/train.tfrecord-00000-of-00002": tfrecord(rows[:7]),
        "records/train.tfrecord-00001-of-00002": tfrecord(rows[7:]),
        "records.tfrecord.gz": gzipped(tfrecord(rows[:9])),
        "raw.tfrecord": tfrecord(raw),
        "progan/set-rxx.labels": npy(np.eye(3, dtype=np.float32)[np.arange(8) % 3]),
    }
    for level in 2, 3, 4:  # unrelated pixels, so that a computed level cannot pass for a stored one
        planes = pixels(840 + level, 8, 3, 2**level, 2**level)
        rows = ({"shape": each.shape, "data": each.tobytes()} for each in planes)
        files[f"progan/set-r{level:02}.tfrecords"] = tfrecord(rows)
    return files


def write_inputs(folder):
    shutil.copytree(COMMITTED, folder, dirs_exist_ok=True)
    for name, content in (_image_files() | _array_files() | _record_files()).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for path in folder.rglob("*"):
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))
