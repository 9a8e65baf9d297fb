"""The copy to a GPU: on a real one where there is one, and against a stand-in everywhere."""

import contextlib
import ctypes
import itertools
import pickle
import threading
import types

import pytest
from support import random_pixels

import pixfeed as pf

DATA = pf.open({"image": random_pixels(64, 48, 48, 3), "caption": list("ab" * 32)})
NOISED = [pf.Flip(), pf.Normalize(), pf.Diffuse()]


def make(transforms=NOISED, **options):
    return pf.Loader(DATA, 16, transforms=transforms, endless=True, to="torch", **options)


def assert_on_host_they_are(batches, expected_batches):
    import torch

    for batch, expected in zip(batches, expected_batches, strict=False):
        assert batch["caption"] == expected["caption"]
        for name in expected.keys() - {"caption"}:
            torch.testing.assert_close(batch[name].cpu(), expected[name], rtol=0, atol=0)


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.mark.cuda
class TestOnAGpu:
    @pytest.fixture(autouse=True)
    def _needs_a_gpu(self, torch):
        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")

    @pytest.mark.parametrize("threads", [0, 3])
    @pytest.mark.parametrize("cast", ["float32", "float16", "bfloat16"])
    def test_the_values_arrive_and_stay(self, cast, threads):
        transforms = [*NOISED, pf.Cast(cast)]
        kept = list(itertools.islice(make(transforms, device="cuda", threads=threads), 50))
        assert all(kept[0][name].is_cuda for name in kept[0].keys() - {"caption"})
        assert_on_host_they_are(kept, make(transforms))

    @pytest.mark.parametrize("own_stream", [False, True])
    def test_work_that_is_still_queued_reads_its_own_batch(self, own_stream, torch):
        copies = []
        with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
            for batch in itertools.islice(make(device="cuda"), 50):
                torch.cuda._sleep(20_000_000)  # the batch is freed long before it is read
                copies.append(batch["noisy"].clone())
        torch.cuda.synchronize()
        for copy, expected in zip(copies, make(), strict=False):
            assert torch.equal(copy.cpu(), expected["noisy"])

    def test_a_buffer_waits_for_a_slow_copy(self, torch):
        def delay(batch, rng):
            with torch.cuda.stream(loader._handoff._stream):
                torch.cuda._sleep(20_000_000)
            return batch

        loader = make([*NOISED, delay], device="cuda", threads=3)
        assert_on_host_they_are(itertools.islice(loader, 50), make())

    def test_batches_are_made_in_pinned_memory(self, torch):
        def look(batch, rng):
            return batch | {"pinned": torch.from_numpy(batch["image"]).is_pinned()}

        assert next(iter(make([look], device="cuda")))["pinned"]

    def test_the_device_is_the_current_one_at_first_use(self, torch):
        loader, last = make(device="cuda"), torch.cuda.device_count() - 1
        with torch.cuda.device(last):
            assert next(iter(loader))["image"].device.index == last
        assert pickle.loads(pickle.dumps(loader)).at(0)["image"].device.index == last


@pytest.fixture
def gpu(torch, monkeypatch):
    """Two GPUs in name, whose copies happen as late as they may: when an event is waited for.

    A copy knows its source by address only, as a real one does.
    """
    seen = types.SimpleNamespace(pinned=[], staged=[], copies=[], recorded=[])
    lock, empty = threading.Lock(), torch.empty

    class Thread(threading.local):
        device, stream = 0, None

    here = Thread()

    @contextlib.contextmanager
    def using(name, value):
        before = getattr(here, name)
        setattr(here, name, value)
        yield
        setattr(here, name, before)

    class Event:
        def __init__(self, blocking):
            pass

        def record(self, stream):
            self.queue, self.last = stream.queue, list(stream.queue)

        def synchronize(self):
            with lock:
                while self.queue and any(self.queue[0] is copy for copy in self.last):
                    self.queue.pop(0)()

    def pinned_empty(*shape, pin_memory=False, **options):
        tensor = empty(*shape, **options)
        if pin_memory:
            assert here.device == 1
            seen.pinned.append(tensor)
        return tensor

    def is_pinned(tensor):
        return any(0 <= tensor.data_ptr() - p.data_ptr() < p.nbytes for p in seen.pinned)

    def pin_memory(tensor):
        if is_pinned(tensor):
            return tensor
        seen.staged.append(tensor.nbytes)
        return pinned_empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)

    def to(tensor, device, non_blocking):
        assert (device.index, here.stream.device.index, non_blocking) == (1, 1, True)
        assert is_pinned(tensor)
        out, source = torch.zeros_like(tensor), tensor.data_ptr()
        seen.copies.append(threading.current_thread())
        with lock:
            here.stream.queue.append(lambda: ctypes.memmove(out.data_ptr(), source, out.nbytes))
        return out

    for owner, name, value in [
        (torch.cuda, "device_count", lambda: 2),
        (torch.cuda, "current_device", lambda: here.device),
        (torch.cuda, "device", lambda device: using("device", device.index)),
        (torch.cuda, "Stream", lambda device: types.SimpleNamespace(device=device, queue=[])),
        (torch.cuda, "stream", lambda stream: using("stream", stream)),
        (torch.cuda, "current_stream", lambda device: here.stream),
        (torch.cuda, "Event", Event),
        (torch, "empty", pinned_empty),
        (torch.Tensor, "pin_memory", pin_memory),
        (torch.Tensor, "to", to),
        (torch.Tensor, "is_cuda", True),
        (torch.Tensor, "record_stream", lambda t, stream: seen.recorded.append((t, stream))),
    ]:
        monkeypatch.setattr(owner, name, value)
    return seen


def test_the_order_of_the_steps_against_a_stand_in(gpu, torch):
    loader = make(device="cuda", threads=3)
    with loader, torch.cuda.device(torch.device("cuda:1")), torch.cuda.stream("the consumer's"):
        kept = list(itertools.islice(loader, 30))
        loader.close()
        assert threading.current_thread() not in gpu.copies
        assert max(gpu.staged) < 1000  # images were made in pinned memory
        assert sum(p.nbytes > 1000 for p in gpu.pinned) < 30  # which was reused
        kept.append(loader.at(loader.position))
    for batch, expected in zip(kept, make(), strict=False):
        assert batch.pop("caption") == expected["caption"]
        assert batch["target"] is batch["noise"]  # sent once
        for name, tensor in batch.items():
            assert torch.equal(tensor, expected[name])
            assert any(t is tensor and stream == "the consumer's" for t, stream in gpu.recorded)
    assert pickle.loads(pickle.dumps(loader)).position == loader.position
