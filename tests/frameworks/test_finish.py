"""finish="device", against the same Loader finishing on the host."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from support import random_pixels, run_python

import pixfeed as pf

STILLS = pf.open(
    {
        "image": random_pixels(16, 7, 9, 3),
        "mask": random_pixels(16, 7, 9, 1),
        "label": np.arange(16) % 4,
        "caption": list("ab" * 8),
    }
)
CLIPS = pf.open(random_pixels(16, 2, 8, 8, 3), axes="NTHWC")
STANDARD = pf.Normalize(mean=(125.3, 123.0, 113.9), std=(63.0, 62.1, 66.7))


def halve(batch, rng):
    return batch | {"image": batch["image"] // 2}


PIPELINES = {
    "diffusion": [
        pf.Flip(),
        pf.Normalize(),
        pf.Diffuse(target="v", min_snr=5),
        pf.DropLabel(0.5, classes=4),
        pf.DropCaption(0.5),
    ],
    "vdvae": [
        pf.BitDepth(5, into="target"),
        pf.Normalize(field="target"),
        pf.Normalize(mean=112.9, std=69.8, field="image"),
    ],
    "scaled before the flip": [STANDARD, pf.Flip(), pf.FlowMatch("logit-normal")],
    "edm": [halve, pf.Normalize(divide_first=True), pf.EDMNoise(weight=True)],
    "scaled twice": [pf.Normalize(range=(0, 1)), pf.Normalize(mean=0.5, std=0.25)],
    "dequantized": [pf.Dequantize(), pf.Normalize(), pf.Diffuse(target="image")],
    "half": [pf.Normalize(), pf.Diffuse(), pf.Cast("float16")],
    "bfloat16": [STANDARD, pf.Cast("bfloat16")],
    "nothing": [],
}


def on_host(values):
    if hasattr(values, "cpu"):
        return (values.float() if values.is_floating_point() else values).cpu().numpy()
    return np.asarray(values, np.float32 if "float" in str(values.dtype) else None)


def assert_close(batch, expected):
    assert list(batch) == list(expected)
    for name, wanted in expected.items():
        made = batch[name]
        if isinstance(wanted, list | float):
            assert made == wanted
            continue
        assert (type(made), made.dtype, made.shape) == (type(wanted), wanted.dtype, wanted.shape)
        assert not hasattr(made, "is_contiguous") or made.is_contiguous()
        tolerance = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}.get(
            str(wanted.dtype).removeprefix("torch."), 0
        )
        tolerance *= name not in ("t", "sigma", "weight")
        np.testing.assert_allclose(on_host(made), on_host(wanted), tolerance, tolerance, True, name)


def compare(data, transforms, position=0, **options):
    device, host = (
        pf.Loader(data, 8, transforms=transforms, finish=finish, seed=5, **options).at(position)
        for finish in ("device", "host")
    )
    assert_close(device, host)


@pytest.mark.parametrize("to", ["torch", "jax"])
@pytest.mark.parametrize("name", PIPELINES)
def test_the_batch_is_the_hosts(name, to):
    compare(STILLS, PIPELINES[name], to=to)


@pytest.mark.parametrize(("to", "planar"), [("torch", False), ("torch", True), ("jax", True)])
def test_clips_at_far_and_padded_positions(to, planar):
    options = {"to": to, "channels_first": planar, "last": "pad"}
    compare(CLIPS, [STANDARD, pf.FlowMatch()], position=2**40 + 12, **options)


def test_a_fade_is_not_rounded():
    plan = pf.Progressive(lod=0.3)
    compare(CLIPS, [pf.Normalize(), pf.Diffuse()], to="torch", plan=plan, endless=True)


def test_latents_are_noised_there_too():
    latents = STILLS.encode(lambda x: (x / 255, x / 999), key="k", axes="NHWC")
    compare(latents, [pf.ScaleLatent(0.5), pf.Diffuse(), pf.Cast("float16")], to="torch")


@pytest.mark.parametrize("name", ["diffusion", "vdvae", "scaled before the flip"])
def test_the_pixels_cross_once_as_bytes(name, monkeypatch):
    import torch

    crossed, from_numpy = [], torch.from_numpy
    monkeypatch.setattr(torch, "from_numpy", lambda x: crossed.append(x) or from_numpy(x))
    pf.Loader(STILLS, 8, transforms=PIPELINES[name], to="torch", finish="device").at(0)
    large = [(array.dtype, array.shape) for array in crossed if array[0].size > 9]
    assert sorted(large) == [(np.uint8, (8, 1, 7, 9)), (np.uint8, (8, 3, 7, 9))]


def test_loops_resume_and_keep_no_tensor():
    options = {"transforms": PIPELINES["diffusion"], "to": "torch", "endless": True}
    host, device = pf.Loader(STILLS, 4, **options), pf.Loader(STILLS, 4, finish="device", **options)
    next(iter(host))
    device.load_state_dict(host.state_dict())
    with host, device:
        for batch, expected in itertools.islice(zip(device, host, strict=True), 20):
            assert_close(batch, expected)
    gc.disable()
    try:
        noisy = weakref.ref(device.at(0)["noisy"])
        assert noisy() is None
    finally:
        gc.enable()


def test_wrong_orders_and_frameworks_are_refused():
    with pytest.raises(ValueError, match='needs to="torch" or to="jax"'):
        pf.Loader(STILLS, 8, finish="device")
    with pytest.raises(ValueError, match="finish must be one of"):
        pf.Loader(STILLS, 8, finish="gpu", to="torch")
    with pytest.raises(ValueError, match="needs floats"):
        pf.Loader(STILLS, 8, transforms=[pf.Diffuse()], finish="device", to="torch").at(0)


def test_a_sharded_batch_keeps_its_sharding():
    code = """
    import jax, numpy as np, pixfeed as pf
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

    jax.config.update("jax_num_cpu_devices", 4)
    data = pf.open(np.random.default_rng(0).integers(0, 256, (22, 8, 8, 3), np.uint8))
    axes = "a", "b"
    for mesh in Mesh(np.reshape(jax.devices(), (2, 2)), axes), jax.make_mesh((2, 2), axes):
        options = {"transforms": [pf.Normalize(), pf.Diffuse()], "to": "jax"}
        options["device"] = NamedSharding(mesh, P("a", "b"))
        device, host = (pf.Loader(data, 8, finish=f, **options).at(0) for f in ("device", "host"))
        for name, wanted in host.items():
            assert device[name].sharding.is_equivalent_to(wanted.sharding, wanted.ndim), name
            np.testing.assert_allclose(np.asarray(device[name]), np.asarray(wanted), atol=1e-5)
    print("checked")
    """
    assert run_python(code) == "checked\n"


@pytest.mark.cuda
@pytest.mark.parametrize("name", PIPELINES)
def test_on_a_gpu(name):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    options = {"transforms": PIPELINES[name], "to": "torch", "endless": True}
    with pf.Loader(STILLS, 8, device="cuda", finish="device", **options) as loader:
        kept = list(itertools.islice(loader, 30))
    for number, batch in enumerate(kept):
        assert batch["image"].is_cuda
        assert_close(batch, pf.Loader(STILLS, 8, **options).at(8 * number))
