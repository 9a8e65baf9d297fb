"""A Wasserstein autoencoder (WAE-MMD) in Keras. It writes reconstructions and samples.

python examples/wae.py [DATA] [--split train]
"""

import argparse
import math

import keras
from keras import layers, ops

import pixfeed as pf

CODE, WIDTH = 6, 512


class MatchPrior(layers.Layer):
    """Adds to the loss the maximum mean discrepancy between the codes and normal draws."""

    def __init__(self, weight):
        super().__init__()
        self.weight, self.seeds = weight, keras.random.SeedGenerator(0)

    def call(self, code):
        prior = keras.random.normal(ops.shape(code), seed=self.seeds)
        within = self.likeness(code, code) + self.likeness(prior, prior)
        self.add_loss(self.weight * (within - 2 * self.likeness(code, prior)))
        return code

    @staticmethod
    def likeness(a, b):
        """The mean of inverse multiquadric kernels of several widths."""
        distance = ops.sum(ops.square(a[:, None] - b[None]), axis=-1)
        return sum(ops.mean(1 / (1 + distance / (2 * CODE * scale))) for scale in (0.1, 0.5, 2))


def networks(shape):
    def hidden():
        return [layers.Dense(WIDTH, "gelu") for _ in range(2)]

    pixels = layers.Dense(math.prod(shape), "sigmoid")
    encoder = keras.Sequential([keras.Input(shape), layers.Flatten(), *hidden()])
    encoder.add(layers.Dense(CODE))
    return encoder, keras.Sequential(
        [keras.Input([CODE]), *hidden(), pixels, layers.Reshape(shape)]
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="any source of images; by default, drawn shapes")
    parser.add_argument("--split")
    parser.add_argument("--size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--out", default="wae.png")
    args = parser.parse_args(arguments)

    if args.data:
        data = pf.open(args.data, args.split).resize(args.size).cache()
    else:
        data = pf.load("shapes", size=args.size, objects=1)
    seen, unseen = data.split(0.05)
    options = {"transforms": [pf.Normalize(range=(0, 1))], "to": "tensorflow"}
    train = pf.Loader(seen, 100, last="pad", **options)
    valid = pf.Loader(unseen, 100, shuffle=False, **options)

    keras.utils.set_random_seed(0)
    encoder, decoder = networks(data.fields["image"].shape)
    blur = layers.GaussianNoise(0.3)  # a random encoder leaves no holes between the codes
    model = keras.Sequential([encoder, blur, MatchPrior(weight=1), decoder])
    rate = keras.optimizers.schedules.CosineDecay(2e-3, args.epochs * len(train))
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy")
    model.fit(
        train.tf_dataset("image", "image"),
        validation_data=valid.tf_dataset("image", "image"),
        epochs=args.epochs,
        shuffle=False,  # the Loader does that
        verbose=2,
    )

    image = valid.at(0)["image"]
    sheet = {
        "held out": image,
        "reconstructed": decoder(encoder(image)),
        "sampled": decoder(keras.random.normal((len(image), CODE))),
    }
    pf.picture(sheet, range=(0, 1), limit=16).save(args.out)
    return sheet


if __name__ == "__main__":
    main()
