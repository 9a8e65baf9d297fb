"""The per-sample and per-batch work of the loaders that leave it to their user.

torchvision's decoders and uint8 resizing release the GIL, and were faster than Pillow and than
SPDL's FFmpeg on every input. Samples stay uint8 until they are a batch in the main process.
"""

from pathlib import Path

import torch

from ..workloads import FACE_BOX

_BLACK = torch.tensor(-1.0)
_STEPS = torch.linspace(0, 1, 1001)
_SIGNAL = torch.cos((_STEPS[1:] + 0.008) / 1.008 * torch.pi / 2).clamp(min=0)
_NOISE = (1 - _SIGNAL**2).sqrt()


def decoder(workload):
    """From a file's bytes or path to a uint8 sample, channels first."""
    from torchvision.io import ImageReadMode, decode_image
    from torchvision.transforms.v2 import InterpolationMode, RandomResizedCrop
    from torchvision.transforms.v2.functional import center_crop, resize

    left, top, right, bottom = FACE_BOX
    size, filter = workload.shape[:2], InterpolationMode(workload.filter or "nearest")
    random_crop = RandomResizedCrop(size, interpolation=filter)

    def decode(source):
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        x = decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB)
        if workload.crop == "random":
            return random_crop(x)
        if workload.crop == "face":
            x = x[:, top:bottom, left:right]
        if workload.crop == "center":
            x = center_crop(x, min(x.shape[1:]))
        return resize(x, size, filter) if workload.crop else x

    return decode


def flip(pixels):
    half = pixels[: len(pixels) // 2]
    half.copy_(half.flip(3))
    return pixels


def collate(samples):
    return flip(torch.stack(samples))


def finish(workload, pixels):
    x = pixels.float()
    torch.add(_BLACK, x, alpha=1 / 127.5, out=x)
    if workload.name == "pyramid":
        means = torch.nn.functional.avg_pool2d(x, 2).repeat_interleave(2, 3)
        x.unflatten(2, (-1, 2)).lerp_(means[:, :, :, None], 0.5)
    if workload.name == "diffusion":
        t, noise = torch.randint(1000, (len(x), 1, 1, 1)), torch.randn_like(x)
        return x, noise, (x * _SIGNAL[t]).addcmul_(noise, _NOISE[t])
    return x
