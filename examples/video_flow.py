"""Flow matching on short clips of video files, in PyTorch. It writes samples, a clip to a row.

python examples/video_flow.py [DATA] [--split train]
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import av
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import pixfeed as pf

FRAMES, WIDTH = 5, 32


def write_flying_shapes(folder, count):
    clips = pf.load("flying-shapes", objects=1).select(slice(count))
    for row, clip in enumerate(clips[:]["image"]):
        with av.open(f"{folder}/{row}.mp4", "w") as file:
            stream = file.add_stream("libx264", 24, width=clip.shape[2], height=clip.shape[1])
            for frame in np.uint8(clip[..., 0] > 0) * 255:
                file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
            file.mux(stream.encode())


class Flow(nn.Module):
    """From noisy clips of (B, C, T, H, W) to their velocity. Each layer sees time, then space."""

    def __init__(self):
        super().__init__()
        self.enter = nn.Conv3d(3, WIDTH, (1, 2, 2), (1, 2, 2))
        self.leave = nn.ConvTranspose3d(WIDTH, 3, (1, 2, 2), (1, 2, 2))
        self.layers = nn.ModuleList(
            nn.Conv3d(WIDTH, WIDTH, kernel, padding="same") for kernel in [(3, 1, 1), (1, 3, 3)] * 3
        )
        self.guides = nn.ModuleList(nn.Linear(16 + WIDTH, 2 * WIDTH) for _ in self.layers)

    def forward(self, noisy, t):
        x, time = self.enter(noisy), (t[:, None] * torch.arange(16, device=t.device)).cos()
        for layer, guide in zip(self.layers, self.guides, strict=True):
            context = torch.cat([time, x.amax((2, 3, 4))], 1)
            scale, shift = guide(context)[..., None, None, None].chunk(2, 1)
            x = x + layer(F.silu(F.group_norm(x, 4) * (1 + scale) + shift))
        clean = self.leave(x).tanh()  # easier to learn than the velocity, which follows from it
        return (noisy - clean) / t.clamp(min=0.1)[:, None, None, None, None]

    @torch.no_grad()
    def sample(self, x, steps=30):
        for now in torch.arange(steps, 0, -1, device=x.device) / steps:
            x = x - self(x, now.expand(len(x))) / steps
        return x


def train(model, loader, steps):
    optimizer = torch.optim.Adam(model.parameters())
    rate = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps, pct_start=0.1)
    for step, batch in enumerate(itertools.islice(loader, steps)):
        loss = F.mse_loss(model(batch["noisy"], batch["t"]), batch["target"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rate.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.4f}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="video files; by default, flying shapes")
    parser.add_argument("--split")
    parser.add_argument("--videos", type=int, default=500, help="how many to write without DATA")
    parser.add_argument("--size", type=int, default=28, help="an even number")
    parser.add_argument("--fps", type=float, default=12)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--out", default="video_flow.png")
    args = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory() as folder:
        if not args.data:
            write_flying_shapes(folder, args.videos)
        videos = pf.open(Path(args.data or folder), args.split, fields=["image"])
        clips = videos.clips(FRAMES, step=2, fps=args.fps, drop_short=True).resize(args.size)
        seen, unseen = clips.cache().split(0.1, by="video")

        torch.manual_seed(0)
        steps = [pf.Flip(), pf.Normalize(), pf.FlowMatch("logit-normal"), pf.ChannelsBeforeTime()]
        on = {"to": "torch", "device": "cuda" if torch.cuda.is_available() else "cpu"}
        model = Flow().to(on["device"])
        train(model, pf.Loader(seen, 16, transforms=steps, endless=True, **on), args.steps)
        held_out = pf.Loader(unseen, 32, transforms=steps, endless=True, **on).at(0)

    loss = F.mse_loss(model(held_out["noisy"], held_out["t"]), held_out["target"])
    print(f"held-out videos: loss {loss.item():.4f}")
    samples = model.sample(torch.randn_like(held_out["noisy"][:8]))
    pf.picture(samples, range=(-1, 1), axes="NCTHW").save(args.out)
    return model, held_out


if __name__ == "__main__":
    main()
