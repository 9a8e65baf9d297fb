"""A variational autoencoder in JAX, on VDVAE's recipe. It writes reconstructions and samples.

python examples/vae.py [ROOT] [--recipe vdvae/cifar10]
"""

import argparse
import itertools
import math
import tempfile

import jax
import numpy as np
import optax
from jax import numpy as jnp

import pixfeed as pf

CODE, WIDTH = 16, 512
DEVIATION = 1.5  # of a pixel about the decoder's mean; less gives sharper copies but worse samples


def layers(key, *sizes):
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        (jax.random.normal(key, shape) / math.sqrt(shape[0]), jnp.zeros(shape[1]))
        for key, shape in zip(keys, itertools.pairwise(sizes), strict=True)
    ]


def apply(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.gelu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def encode(model, image):
    """The mean and the log variance of each image's code."""
    return jnp.split(apply(model["encoder"], image.reshape(len(image), -1) / 4), 2, axis=1)


def decode(model, code, shape):
    return jnp.tanh(apply(model["decoder"], code)).reshape(len(code), *shape)


def negative_elbo(model, image, target, key):
    mean, log_variance = encode(model, image)
    code = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
    error = (decode(model, code, target.shape[1:]) - target) / DEVIATION
    divergence = mean**2 + jnp.exp(log_variance) - 1 - log_variance
    return (jnp.sum(error**2) + jnp.sum(divergence)) / (2 * target.size)


def train(loader, steps):
    values = math.prod(loader.dataset.fields["image"].shape)
    first, second, noise = jax.random.split(jax.random.key(0), 3)
    model = {
        "encoder": layers(first, values, WIDTH, WIDTH, 2 * CODE),
        "decoder": layers(second, CODE, WIDTH, WIDTH, values),
    }
    optimizer = optax.adam(optax.cosine_onecycle_schedule(steps, 1e-3, pct_start=0.1))

    @jax.jit
    def update(model, state, image, target, step):
        key = jax.random.fold_in(noise, step)
        loss, gradient = jax.value_and_grad(negative_elbo)(model, image, target, key)
        change, state = optimizer.update(gradient, state)
        return optax.apply_updates(model, change), state, loss

    state = optimizer.init(model)
    for step, batch in enumerate(itertools.islice(loader, steps)):
        model, state, loss = update(model, state, batch["image"], batch["target"], step)
        if step % 200 == 0:
            print(f"step {step}: loss {loss:.4f}")
    return model


def write_stand_in(root):
    """Drawn shapes, one in each colour, where the recipe expects ImageNet."""
    parts = [pf.load("shapes", rows=25_000, size=12, objects=1, seed=seed) for seed in range(3)]
    channels = [part.resize(32, filter="bilinear")[:]["image"] for part in parts]
    np.save(f"{root}/imagenet32-train.npy", np.concatenate(channels, axis=-1))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", help="the folder of VDVAE's data; or drawn shapes")
    parser.add_argument("--recipe", default="vdvae/imagenet32")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", default="vae.png")
    args = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory() as scratch:
        if not args.root:
            write_stand_in(scratch)
        root, options = args.root or scratch, {"batch_size": 64, "to": "jax"}
        with pf.recipe(args.recipe, root, endless=True, **options) as loader:
            model = train(loader, args.steps)
        unseen = pf.recipe(args.recipe, root, "valid", **options).at(0)

    shape = unseen["target"].shape[1:]
    sheet = {
        "held out": unseen["target"],
        "reconstructed": decode(model, encode(model, unseen["image"])[0], shape),
        "sampled": decode(model, jax.random.normal(jax.random.key(1), (64, CODE)), shape),
    }
    pf.picture(sheet, range=(-1, 1), limit=16).save(args.out)
    return sheet


if __name__ == "__main__":
    main()
