"""A denoising diffusion model in PyTorch. It writes a sheet of samples.

python examples/ddpm.py [DATA] [--split train]
"""

import argparse
import itertools

import torch
from torch import nn
from torch.nn import functional as F

import pixfeed as pf

SCHEDULE = pf.Schedule("cosine", 1000)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.time = nn.GroupNorm(8, width), nn.Linear(64, width)
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x, time):
        inner = self.first(F.silu(self.norm(x))) + self.time(time)[:, :, None, None]
        return x + self.second(F.silu(inner))


class UNet(nn.Module):
    def __init__(self, channels, width=32):
        super().__init__()
        self.enter = nn.Conv2d(channels, width, 3, padding=1)
        self.leave = nn.Conv2d(width, channels, 3, padding=1)
        self.blocks = nn.ModuleList(Block(width) for _ in range(6))

    def forward(self, noisy, t):
        angles = t[:, None] * torch.logspace(-1, -3.5, 32, device=t.device)
        time = torch.cat([angles.sin(), angles.cos()], 1)
        x, skipped = self.enter(noisy), []
        for block in self.blocks[:2]:
            skipped.append(block(x, time))
            x = F.avg_pool2d(skipped[-1], 2)
        for block in self.blocks[2:4]:
            x = block(x, time)
        for block in self.blocks[4:]:
            x = block(F.interpolate(x, scale_factor=2) + skipped.pop(), time)
        return self.leave(F.silu(x))


def batches(data, device):
    transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse(SCHEDULE, target="v")]
    return pf.Loader(data, 32, transforms=transforms, endless=True, to="torch", device=device)


def train(model, loader, steps):
    optimizer = torch.optim.Adam(model.parameters())
    rate = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps, pct_start=0.1)
    for step, batch in enumerate(itertools.islice(loader, steps)):
        loss = F.mse_loss(model(batch["noisy"], batch["t"]), batch["target"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rate.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.4f}")


@torch.no_grad()
def sample(model, x, stride=10):
    """Ancestral sampling from the noise `x`, at every `stride`-th step."""
    times = range(SCHEDULE.steps - 1, -1, -stride)
    levels = [*SCHEDULE.alphas_cumprod[times].tolist(), 1.0]
    for t, (now, then) in zip(times, itertools.pairwise(levels), strict=True):
        v = model(x, torch.full([len(x)], t, device=x.device))
        clean = (now**0.5 * x - (1 - now) ** 0.5 * v).clamp(-1, 1)
        beta = 1 - now / then
        mean = (then**0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - then) * x) / (1 - now)
        x = mean + (beta * (1 - then) / (1 - now)) ** 0.5 * torch.randn_like(x)
    return x


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="any source of images; by default, drawn shapes")
    parser.add_argument("--split")
    parser.add_argument("--size", type=int, default=16, help="a multiple of 4")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", default="ddpm.png")
    args = parser.parse_args(arguments)

    if args.data:
        data = pf.open(args.data, args.split).resize(args.size).cache()
    else:
        data = pf.load("shapes", size=args.size, objects=1)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    channels = data.fields["image"].shape[-1]
    model, loader = UNet(channels).to(device), batches(data, device)
    train(model, loader, args.steps)
    samples = sample(model, torch.randn(32, channels, args.size, args.size, device=device))
    pf.picture(samples, range=(-1, 1), axes="NCHW").save(args.out)
    return model


if __name__ == "__main__":
    main()
