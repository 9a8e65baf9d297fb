import numpy as np
import pytest
from support import assert_same, random_pixels

import pixfeed as pf

save_file = pytest.importorskip("safetensors.numpy").save_file
PIXELS = random_pixels(6, 8, 10, 3)


def test_shards_of_named_arrays(tmp_path):
    scores = np.linspace(0, 1, 6, dtype=np.float16)
    for number, rows in (10, slice(4, 6)), (9, slice(4)):
        arrays = {"images": PIXELS[rows], "labels": np.arange(6)[rows], "score": scores[rows]}
        save_file(arrays, tmp_path / f"part-{number}.safetensors", {"by": "me"})
    assert_same(pf.open(tmp_path)[:], {"image": PIXELS, "label": np.arange(6), "score": scores})


def test_bfloat16_from_torch(tmp_path):
    torch = pytest.importorskip("torch")
    import safetensors.torch

    vectors = torch.arange(24).reshape(6, 4).bfloat16()
    arrays = {"image": torch.from_numpy(PIXELS).permute(0, 3, 1, 2).contiguous(), "clip": vectors}
    safetensors.torch.save_file(arrays, tmp_path / "a.safetensors")
    batch = pf.Loader(pf.open(tmp_path / "a.safetensors"), 6, shuffle=False, to="torch").at(0)
    assert all(torch.equal(batch[name], arrays[name]) for name in arrays)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-1],
        lambda data: data[:30],
        lambda data: data + b"\0",
        lambda data: data.replace(b"[6,", b"[7,"),
        lambda data: data.replace(b"[6,8", b"[-48"),
        lambda data: data.replace(b"shape", b"shope"),
    ],
)
def test_damage_is_named(tmp_path, spoil):
    save_file({"image": PIXELS}, path := tmp_path / "a.safetensors")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(pf.DataError, match="a.safetensors is damaged"):
        pf.open(path)
