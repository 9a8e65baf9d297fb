"""pixfeed turns an image dataset, as it lies on disk, into training batches for generative models.

The names below are the whole public API. Each is imported at its first use, so that
`import pixfeed` and `pixfeed --help` do not wait for NumPy and Numba.
"""

import importlib as _importlib
import typing as _typing

from pixfeed._util import version as _version

__version__ = _version.VERSION

if _typing.TYPE_CHECKING:
    from pixfeed._catalog.generated.metrics import mode_coverage as mode_coverage
    from pixfeed._catalog.generated.metrics import mode_divergence as mode_divergence
    from pixfeed._catalog.generated.mixtures import mode_centers as mode_centers
    from pixfeed._catalog.load import load as load
    from pixfeed._catalog.recipes.recipe import recipe as recipe
    from pixfeed._dataset.concat import concat as concat
    from pixfeed._dataset.dataset import Dataset as Dataset
    from pixfeed._formats.open import open as open
    from pixfeed._image.buckets import Buckets as Buckets
    from pixfeed._kernels.rng import Rng as Rng
    from pixfeed._loader.loader import Loader as Loader
    from pixfeed._loader.plans.progressive import Progressive as Progressive
    from pixfeed._loader.plans.weighted import Weighted as Weighted
    from pixfeed._tools.export.samples import Writer as Writer
    from pixfeed._tools.preview.picture import picture as picture
    from pixfeed._transforms.bits import BitDepth as BitDepth
    from pixfeed._transforms.bits import Dequantize as Dequantize
    from pixfeed._transforms.captions import ChooseCaption as ChooseCaption
    from pixfeed._transforms.captions import DropCaption as DropCaption
    from pixfeed._transforms.cast import Cast as Cast
    from pixfeed._transforms.continuous import EDMNoise as EDMNoise
    from pixfeed._transforms.continuous import FlowMatch as FlowMatch
    from pixfeed._transforms.corrupt import Corrupt as Corrupt
    from pixfeed._transforms.crop import CenterCrop as CenterCrop
    from pixfeed._transforms.crop import RandomCrop as RandomCrop
    from pixfeed._transforms.crop import RandomResizedCrop as RandomResizedCrop
    from pixfeed._transforms.diffuse import Diffuse as Diffuse
    from pixfeed._transforms.flip import Flip as Flip
    from pixfeed._transforms.flip import Rotate90 as Rotate90
    from pixfeed._transforms.frames import ChannelsBeforeTime as ChannelsBeforeTime
    from pixfeed._transforms.frames import Frames as Frames
    from pixfeed._transforms.frames import TimeMajor as TimeMajor
    from pixfeed._transforms.labels import DropLabel as DropLabel
    from pixfeed._transforms.labels import OneHot as OneHot
    from pixfeed._transforms.labels import grid_labels as grid_labels
    from pixfeed._transforms.latents import ScaleLatent as ScaleLatent
    from pixfeed._transforms.normalize import Normalize as Normalize
    from pixfeed._transforms.per_sample import PerSample as PerSample
    from pixfeed._transforms.schedules import Schedule as Schedule
    from pixfeed._transforms.spec import Field as Field
    from pixfeed._transforms.tags import ShuffleTags as ShuffleTags
    from pixfeed._util.errors import DataError as DataError
    from pixfeed._util.errors import DataWarning as DataWarning
else:
    _MODULES = {
        "BitDepth": "_transforms.bits",
        "Buckets": "_image.buckets",
        "Cast": "_transforms.cast",
        "CenterCrop": "_transforms.crop",
        "ChooseCaption": "_transforms.captions",
        "Corrupt": "_transforms.corrupt",
        "DataError": "_util.errors",
        "DataWarning": "_util.errors",
        "Dataset": "_dataset.dataset",
        "Dequantize": "_transforms.bits",
        "Diffuse": "_transforms.diffuse",
        "DropCaption": "_transforms.captions",
        "DropLabel": "_transforms.labels",
        "EDMNoise": "_transforms.continuous",
        "Field": "_transforms.spec",
        "Flip": "_transforms.flip",
        "FlowMatch": "_transforms.continuous",
        "ChannelsBeforeTime": "_transforms.frames",
        "Frames": "_transforms.frames",
        "Loader": "_loader.loader",
        "Normalize": "_transforms.normalize",
        "OneHot": "_transforms.labels",
        "PerSample": "_transforms.per_sample",
        "Progressive": "_loader.plans.progressive",
        "RandomCrop": "_transforms.crop",
        "RandomResizedCrop": "_transforms.crop",
        "Rng": "_kernels.rng",
        "Rotate90": "_transforms.flip",
        "ScaleLatent": "_transforms.latents",
        "Schedule": "_transforms.schedules",
        "ShuffleTags": "_transforms.tags",
        "TimeMajor": "_transforms.frames",
        "Weighted": "_loader.plans.weighted",
        "Writer": "_tools.export.samples",
        "concat": "_dataset.concat",
        "grid_labels": "_transforms.labels",
        "load": "_catalog.load",
        "mode_centers": "_catalog.generated.mixtures",
        "mode_coverage": "_catalog.generated.metrics",
        "mode_divergence": "_catalog.generated.metrics",
        "open": "_formats.open",
        "picture": "_tools.preview.picture",
        "recipe": "_catalog.recipes.recipe",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'pixfeed' has no attribute {name!r}")
        return getattr(_importlib.import_module(f"pixfeed.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
