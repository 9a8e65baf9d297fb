"""Datasets in which a row is a pure function of the seed and its number."""

from collections.abc import Callable

from pixfeed._catalog.generated import mixtures, perturbed, scenes, stacked
from pixfeed._dataset.dataset import Dataset

DATASETS: dict[str, Callable[..., Dataset]] = {
    "gmm": mixtures.gmm,
    "circle-gmm": mixtures.circle_gmm,
    "stacked-mnist": stacked.stacked_mnist,
    "perturbed-mnist": perturbed.perturbed_mnist,
    "shapes": scenes.shapes,
    "flying-shapes": scenes.flying_shapes,
    "multi-mnist": scenes.multi_mnist,
    "flying-mnist": scenes.flying_mnist,
}
