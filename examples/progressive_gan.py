"""A GAN in PyTorch that grows from 4x4 pixels. It writes a sheet of samples.

python examples/progressive_gan.py [DATA] [--split train]
"""

import argparse
import copy
import math

import torch
from torch import nn
from torch.nn import functional as F

import pixfeed as pf

WIDTH, CODE = 32, 32


def block(*extra):
    def layer():
        return nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.LeakyReLU(0.2), *extra

    return nn.Sequential(*layer(), *layer())


def enlarged(x):
    return F.interpolate(x, scale_factor=2)


class PixelNorm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-8)


class Generator(nn.Module):
    """Its blocks are numbered like the levels of detail: 0 is full size."""

    def __init__(self, channels, levels):
        super().__init__()
        self.enter = nn.Linear(CODE, WIDTH * 4 * 4)
        self.blocks = nn.ModuleList(block(PixelNorm()) for _ in range(levels))
        self.to_pixels = nn.ModuleList(nn.Conv2d(WIDTH, channels, 1) for _ in range(levels))

    def forward(self, code, lod):
        level, fade = int(lod), lod % 1
        x = self.blocks[-1](F.leaky_relu(self.enter(code), 0.2).view(-1, WIDTH, 4, 4))
        for each in reversed(self.blocks[level:-1]):
            coarse, x = x, each(enlarged(x))
        image = self.to_pixels[level](x)
        return image.lerp(enlarged(self.to_pixels[level + 1](coarse)), fade) if fade else image


class Critic(nn.Module):
    def __init__(self, channels, levels):
        super().__init__()
        self.from_pixels = nn.ModuleList(nn.Conv2d(channels, WIDTH, 1) for _ in range(levels))
        self.blocks = nn.ModuleList(block() for _ in range(levels))
        self.leave = nn.Sequential(nn.Linear(WIDTH * 16 + 1, 64), nn.SiLU(), nn.Linear(64, 1))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, 0.2)

    def forward(self, image, lod):
        level, fade = int(lod), lod % 1
        x = self.from_pixels[level](image)
        for number, each in enumerate(self.blocks[level:-1]):
            x = F.avg_pool2d(each(x), 2)
            if number == 0 and fade:
                x = x.lerp(self.from_pixels[level + 1](F.avg_pool2d(image, 2)), fade)
        x = self.blocks[-1](x).flatten(1)
        spread = (x.var(0) + 1e-8).sqrt().mean()  # it exposes a generator that lacks variety
        return self.leave(torch.cat([x, spread.expand(len(x), 1)], 1))


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train(generator, critic, loader, images):
    """Gives the running average of the generator, which is steadier than the last one."""
    average = copy.deepcopy(generator).requires_grad_(False)
    improve_generator, improve_critic = (
        torch.optim.Adam(model.parameters(), 1e-3, betas=(0.0, 0.99))
        for model in (generator, critic)
    )
    for step, batch in enumerate(loader):
        real, lod = batch["image"].requires_grad_(), batch["lod"]
        fake = generator(torch.randn(len(real), CODE, device=real.device), lod)
        score = critic(real, lod)
        loss = F.softplus(-score).mean() + F.softplus(critic(fake.detach(), lod)).mean()
        if step % 4 == 0:  # the R1 penalty
            (slope,) = torch.autograd.grad(score.sum(), real, create_graph=True)
            loss = loss + slope.square().sum() / len(real)
        descend(improve_critic, loss)
        descend(improve_generator, F.softplus(-critic(fake, lod)).mean())
        for mean, weight in zip(average.parameters(), generator.parameters(), strict=True):
            mean.lerp_(weight.detach(), 0.02)
        if step % 200 == 0:
            print(f"{loader.position:,} images: level {lod:.2f}, critic's loss {loss.item():.3f}")
        if loader.position >= images:
            break
    return average


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="any source of images; by default, drawn shapes")
    parser.add_argument("--split")
    parser.add_argument("--size", type=int, default=16, help="a power of 2")
    parser.add_argument("--images", type=int, default=100_000, help="how many to train on")
    parser.add_argument("--out", default="progressive_gan.png")
    args = parser.parse_args(arguments)

    if args.data:
        data = pf.open(args.data, args.split).resize(args.size).cache()
    else:
        data = pf.load("shapes", size=args.size, objects=1)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    shape = data.fields["image"].shape[-1], int(math.log2(args.size)) - 1
    phase = args.images // (3 * shape[1])
    plan = pf.Progressive(start=4, hold=phase, fade=phase, batch_sizes={4: 32, 8: 32})
    loader = pf.Loader(
        data, 16, plan=plan, transforms=[pf.Normalize()], endless=True, to="torch", device=device
    )
    generator = train(Generator(*shape).to(device), Critic(*shape).to(device), loader, args.images)
    samples = generator(torch.randn(32, CODE, device=device), 0)
    pf.picture(samples, range=(-1, 1), axes="NCHW").save(args.out)
    return generator


if __name__ == "__main__":
    main()
