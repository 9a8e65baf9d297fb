import numpy as np
import pytest
from support import assert_same, random_pixels, run_python

import pixfeed as pf

DATA = pf.open({"image": random_pixels(8, 6, 9, 3), "label": np.arange(8)})


def test_torch_gets_the_same_values_with_channels_first():
    transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse()]
    expected = pf.Loader(DATA, 8, transforms=transforms, channels_first=True).at(0)
    [batch] = pf.Loader(DATA, 8, transforms=transforms, to="torch")
    assert batch["image"].shape == (8, 3, 6, 9)
    assert all(tensor.is_contiguous() for tensor in batch.values())
    assert_same({name: tensor.numpy() for name, tensor in batch.items()}, expected)


def test_torch_shares_the_memory_of_the_batch():
    def note(batch, rng):
        return batch | {"address": batch["image"].ctypes.data}

    [batch] = pf.Loader(DATA, 8, transforms=[note], to="torch", channels_first=False)
    assert batch["image"].data_ptr() == batch["address"]


def test_torch_takes_awkward_arrays_and_leaves_text():
    def add(batch, rng):
        return {"back": batch["label"][::-1], "fixed": rng.position, "caption": batch["caption"]}

    data = pf.open({"image": DATA, "label": DATA, "caption": list("abcdefgh")})
    [batch] = pf.Loader(data, 8, shuffle=False, transforms=[add], to="torch")
    assert batch["back"].tolist() == batch["fixed"].tolist()[::-1]
    assert batch["caption"] == list("abcdefgh")


def test_tensors_go_to_the_device():
    [batch] = pf.Loader(DATA, 8, to="torch", device="meta")
    assert {tensor.device.type for tensor in batch.values()} == {"meta"}
    with pytest.raises(ValueError, match="cannot use device='gpu0'"):
        pf.Loader(DATA, 8, to="torch", device="gpu0")


def test_torch_is_imported_only_when_asked_for_and_its_absence_is_explained():
    code = """
        import sys, numpy as np, pixfeed as pf
        data = pf.open(np.zeros((4, 2, 2), np.uint8))
        list(pf.Loader(data, 2))
        print(*{"torch", "jax", "tensorflow", "h5py", "pyarrow"} & set(sys.modules))
        sys.modules["torch"] = None
        try:
            pf.Loader(data, 2, to="torch")
        except ImportError as error:
            print(error)
    """
    assert run_python(code).splitlines() == ["", 'to="torch" needs PyTorch: pip install torch']
