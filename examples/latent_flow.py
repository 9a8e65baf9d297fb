"""Text to image by flow matching, on the cached latents of aspect buckets. It writes samples.

python examples/latent_flow.py [DATA] [--split train] [--vae NAME_OR_FOLDER]
"""

import argparse
import itertools
import zlib

import numpy as np
import torch
from diffusers import AutoencoderKL
from torch import nn
from torch.nn import functional as F

import pixfeed as pf

COLOURS = {"red": (230, 40, 40), "green": (40, 200, 60), "blue": (60, 90, 255)}
WIDTH, WORDS = 64, 4096


def drawn_shapes(each=100):
    rng, parts = np.random.default_rng(0), []
    for size, colour, shape in itertools.product([(36, 60), (48, 48), (60, 36)], COLOURS, "o#"):
        centres = rng.uniform(14, np.subtract(size, 14), (each, 2))[:, :, None, None]
        reach = np.linalg.norm(np.indices(size) - centres, 2 if shape == "o" else np.inf, axis=1)
        image = (reach < 13)[..., None] * np.array(COLOURS[colour], np.uint8)
        caption = f"a {colour} {'disc' if shape == 'o' else 'square'}"
        parts.append(pf.open({"image": image, "caption": [caption] * each}))
    return pf.concat(parts)


def small_vae():
    down, up = ["DownEncoderBlock2D"] * 3, ["UpDecoderBlock2D"] * 3
    return AutoencoderKL(3, 3, down, up, (8, 16, 16), norm_num_groups=4, scaling_factor=1.0)


def fit(model, loss_of, loader, steps):
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    rate = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step, batch in enumerate(itertools.islice(loader, steps)):
        loss = loss_of(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rate.step()
        if step % 200 == 0:
            print(f"{type(model).__name__}, step {step}: loss {loss.item():.4f}")


def vae_loss(vae, image):
    code = vae.encode(image).latent_dist
    error = F.mse_loss(vae.decode(code.sample()).sample, image)
    return error + 1e-2 * code.kl().sum() / image.numel()


class Flow(nn.Module):
    """Convolutions alone, so it takes any bucket. A caption is the sum of its hashed words."""

    def __init__(self, channels):
        super().__init__()
        self.words, self.time = nn.Embedding(WORDS, WIDTH), nn.Linear(32, WIDTH)
        self.enter, self.leave = nn.Conv2d(channels, WIDTH, 1), nn.Conv2d(WIDTH, channels, 1)
        self.layers = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(5))
        self.guides = nn.ModuleList(nn.Linear(2 * WIDTH, 2 * WIDTH) for _ in range(5))

    def forward(self, x, t, captions):
        words = [[zlib.crc32(w.encode()) % WORDS for w in text.split()] for text in captions]
        text = torch.stack([self.words.weight[each].sum(0) for each in words])
        time = self.time((t[:, None] * torch.arange(32, device=t.device)).cos())
        x, condition = self.enter(x), F.silu(text + time)
        for layer, guide in zip(self.layers, self.guides, strict=True):
            context = torch.cat([condition, x.mean((2, 3))], 1)
            scale, shift = guide(context)[:, :, None, None].chunk(2, 1)
            x = x + layer(F.silu(F.group_norm(x, 4) * (1 + scale) + shift))
        return self.leave(x)

    def loss(self, batch):
        return F.mse_loss(self(batch["noisy"], batch["t"], batch["caption"]), batch["target"])

    def sample(self, x, captions, steps=40, guidance=1.5):
        for now in torch.arange(steps, 0, -1, device=x.device) / steps:
            t = now.expand(len(x))
            x = x - self(x, t, [""] * len(x)).lerp(self(x, t, captions), guidance) / steps
        return x


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="images with captions; by default, drawn shapes")
    parser.add_argument("--split")
    parser.add_argument("--vae", help="an AutoencoderKL; by default a small one is trained first")
    parser.add_argument("--vae-steps", type=int, default=500)
    parser.add_argument("--size", type=int, default=32, help="the side of the square bucket")
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--out", default="latent_flow.png")
    args = parser.parse_args(arguments)

    data = pf.open(args.data, args.split) if args.data else drawn_shapes()
    if "caption" not in data.fields:
        parser.error(f"{args.data} has no captions. Put a .txt file beside each image.")
    data = data.resize(pf.Buckets(area=args.size**2, step=8))
    torch.manual_seed(0)
    on = {"to": "torch", "device": "cuda" if torch.cuda.is_available() else "cpu"}
    vae = (AutoencoderKL.from_pretrained(args.vae) if args.vae else small_vae()).to(on["device"])
    if not args.vae:
        images = pf.Loader(data.cache(), 8, transforms=[pf.Normalize()], endless=True, **on)
        fit(vae, lambda batch: vae_loss(vae, batch["image"]), images, args.vae_steps)

    weights = nn.utils.parameters_to_vector(vae.parameters()).detach().cpu().numpy()
    key = f"vae-{zlib.crc32(weights)}"  # other weights must not find these latents
    latents = data.encode(vae.encode, key=key, transforms=[pf.Normalize()], mirrors=True, **on)
    scale, shift = vae.config.scaling_factor, vae.config.shift_factor or 0.0
    transforms = [pf.Flip(), pf.ScaleLatent(scale, shift), pf.FlowMatch("logit-normal")]
    transforms += [pf.ChooseCaption(), pf.DropCaption(0.1)]
    loader = pf.Loader(latents, 32, transforms=transforms, endless=True, **on)
    model = Flow(vae.config.latent_channels).to(on["device"])
    fit(model, model.loss, loader, args.steps)

    sheet = {"image": [], "caption": []}
    with torch.no_grad():
        for batch in itertools.islice(pf.Loader(latents, 4, endless=True, **on), 6):
            drawn = model.sample(torch.randn_like(batch["image"]), batch["caption"])
            sheet["image"] += vae.decode(drawn / scale + shift).sample
            sheet["caption"] += batch["caption"]
    pf.picture(sheet, range=(-1, 1), axes="NCHW").save(args.out)
    return model, loader


if __name__ == "__main__":
    main()
