"""One set of cases for all three frameworks, and what is particular to one."""

import itertools
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, random_pixels, run_python

import pixfeed as pf

DATA = pf.open({"image": random_pixels(8, 6, 9, 3), "label": np.arange(8)})
LARGE = pf.open(random_pixels(64, 48, 48, 3))  # its batches are in reused memory
NOISED = [pf.Flip(), pf.Normalize(), pf.Diffuse()]


@pytest.fixture(params=["torch", "jax", "tensorflow"])
def to(request):
    return request.param


def as_numpy(tensor, to):
    """A copy, made by the framework."""
    module = __import__(to)
    assert isinstance(tensor, module.Array if to == "jax" else module.Tensor)
    if to == "torch" and tensor.dtype == module.bfloat16:
        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return np.array(tensor if to == "jax" else tensor.numpy())


def assert_handed_over(batch, expected, to):
    if to == "jax":
        expected = {
            k: v.astype(np.int32) if v.dtype == np.int64 else v for k, v in expected.items()
        }
    assert list(batch) == list(expected)
    assert_same({name: as_numpy(tensor, to) for name, tensor in batch.items()}, expected)


@pytest.mark.parametrize("cast", [None, "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("data", [DATA, LARGE], ids=["small", "large"])
def test_all_get_the_same_values_with_channels_first_for_torch(data, cast, to):
    transforms = [*NOISED, pf.Cast(cast)] if cast else []
    plain = pf.Loader(data, 13, transforms=transforms, channels_first=to == "torch")
    for batch, expected in zip(
        pf.Loader(data, 13, transforms=transforms, to=to), plain, strict=True
    ):
        assert_handed_over(batch, expected, to)


@pytest.mark.parametrize("cast", ["float32", "bfloat16"])
def test_the_memory_of_the_batch_is_shared(cast, to):
    def keep(batch, rng):
        return batch | {"arrays": [batch["image"]]}

    transforms = [pf.Normalize(), pf.Cast(cast), keep]
    [batch] = pf.Loader(LARGE, 64, transforms=transforms, to=to, channels_first=False)
    batch["arrays"][0][...] = 7
    assert (as_numpy(batch["image"], to) == 7).all()


def test_what_the_caller_keeps_never_changes(to):
    options = {"transforms": NOISED, "endless": True, "channels_first": False}
    batches = itertools.islice(pf.Loader(LARGE, 16, to=to, **options), 0, 60, 3)
    kept = [(batch["image"], batch["noisy"][4:]) for batch in batches]
    plain = pf.Loader(LARGE, 16, **options)
    for number, (image, noisy) in enumerate(kept):
        expected = plain.at(number * 3 * 16)
        np.testing.assert_array_equal(as_numpy(image, to), expected["image"])
        np.testing.assert_array_equal(as_numpy(noisy, to), expected["noisy"][4:])


def test_memory_is_reused_once_the_tensors_are_gone(to):
    owners = []

    def note(batch, rng):
        owners.append(batch["image"].base.base.obj)
        return batch

    options = {"transforms": [note], "endless": True, "prefetch": 2, "channels_first": False}
    for _ in itertools.islice(pf.Loader(LARGE, 16, to=to, **options), 100):
        pass
    assert len(set(map(id, owners))) <= 20


def test_awkward_arrays_are_taken(to):
    def awkward(batch, rng):
        pixels = batch["image"].ravel()
        return {
            "backward": batch["label"][::-1],
            "read_only": rng.position,
            "swapped": pixels.astype(">i4"),
            "strided": batch["image"].T,
            "repeated": np.broadcast_to(pixels[:1], 100),
            "empty": pixels[:0],
            "no_axes": np.array(3, np.float32),
            **{f"offset_{start}": pixels.astype(np.float32)[start:] for start in range(16)},
        }

    expected = pf.Loader(DATA, 8, transforms=[awkward]).at(0)
    expected["swapped"] = expected["swapped"].astype(np.int32)
    [batch] = pf.Loader(DATA, 8, transforms=[awkward], to=to, channels_first=False)
    assert_handed_over(batch, expected, to)
    for start in range(16):  # kernels may count on alignment
        name = f"offset_{start}"
        np.testing.assert_array_equal(as_numpy(batch[name][:9] + 1, to), expected[name][:9] + 1)


def test_captions_and_the_level_stay_plain_python(to):
    data = pf.open({"image": random_pixels(8, 8, 8, 3), "caption": list("abcdefgé")})
    [batch] = pf.Loader(data, 8, shuffle=False, plan=pf.Progressive(0.5), to=to)
    assert batch["caption"] == list("abcdefgé")
    assert (type(batch["lod"]), batch["lod"]) == (float, 0.5)


def test_every_way_to_a_batch_hands_it_over(to):
    plain = pf.Loader(DATA, 4)
    loader = pickle.loads(pickle.dumps(pf.Loader(DATA, 4, to=to, channels_first=False)))
    assert_handed_over(loader.at(3), plain.at(3), to)
    assert_handed_over(loader.next_batch(5), plain.next_batch(5), to)
    assert_handed_over({"": loader.random_labels(9)}, {"": plain.random_labels(9)}, to)


def test_torch_tensors_are_contiguous_and_go_to_the_device():
    [batch] = pf.Loader(DATA, 8, transforms=NOISED, to="torch")
    assert batch["image"].shape == (8, 3, 6, 9)
    assert all(tensor.is_contiguous() for tensor in batch.values())
    [batch] = pf.Loader(DATA, 8, to="torch", device="meta")
    assert {tensor.device.type for tensor in batch.values()} == {"meta"}


@pytest.mark.parametrize(
    ("to", "device", "message"),
    [
        ("torch", "gpu0", "cannot use device='gpu0'"),
        ("torch", "cuda:99", "cannot use device='cuda:99': it finds"),
        ("jax", "cpu", "one of jax.local_devices"),
        ("tensorflow", "CPU", "Leave out device="),
        ("numpy", "cpu", 'Add to="torch"'),
    ],
)
def test_a_wrong_device_is_refused_at_once(to, device, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pf.Loader(DATA, 8, to=to, device=device)


def test_a_framework_is_imported_only_when_asked_for_and_its_absence_is_explained():
    code = """
        import sys, numpy as np, pixfeed as pf
        data = pf.open(np.zeros((4, 2, 2), np.uint8))
        list(pf.Loader(data, 2))
        print(*{"torch", "jax", "tensorflow", "h5py", "pyarrow", "ml_dtypes"} & set(sys.modules))
        for to in "torch", "jax", "tensorflow", "numpy":
            sys.modules[to if to != "numpy" else "tensorflow"] = None
            try:
                pf.Loader(data, 2, to=to).tf_dataset()
            except ImportError as error:
                print(error)
    """
    assert run_python(code).splitlines() == [
        "",
        'to="torch" needs torch. Run: pip install torch',
        'to="jax" needs jax. Run: pip install jax',
        'to="tensorflow" needs tensorflow. Run: pip install tensorflow',
        "tf_dataset needs tensorflow. Run: pip install tensorflow",
    ]


def test_only_the_consumers_thread_copies_to_a_device_other_than_cuda(monkeypatch):
    import torch

    threads, copy = set(), torch.Tensor.to

    def noted(tensor, device):
        threads.add(threading.current_thread())
        return copy(tensor, device)

    monkeypatch.setattr(torch.Tensor, "to", noted)
    batches = list(pf.Loader(DATA, 2, to="torch", device="meta", threads=2))
    assert all(batch["image"].is_meta for batch in batches)
    assert threads == {threading.current_thread()}
