"""pixfeed with its defaults, and the variants of it that `cliffs` compares."""

import operator

import pixfeed as pf

from ..workloads import SHAPES


def batches(workload, root, variant=None):
    names = {"diffusion": ["noise", "noisy"], "sequences": ["groups"]}.get(workload.name, [])
    return map(operator.itemgetter("image", *names), loader(workload, root, variant, endless=True))


def loader(workload, root, variant=None, **options):
    source = root / (f"{variant}.npy" if variant in SHAPES else workload.input)
    data = pf.open(source, "train" if workload.name == "sequences" else None)
    if workload.name in ("faces", "cached"):
        data = data.resize(64, crop="celeba-close")
    elif workload.crop in ("center", "stretch"):
        data = data.resize(workload.shape[-2], workload.crop, workload.filter, draft=workload.draft)
    if variant == "filling the cache" or (workload.keeps and variant != "first epoch"):
        data = data.cache()
    if variant == "views of views":
        data = data.split(0.1)[0].select(slice(None, None, -1)).split(0.1, seed=1)[0]

    transforms = [] if workload.name == "sequences" else [pf.Flip(), pf.Normalize()]
    if workload.crop == "random":
        transforms.insert(0, pf.RandomResizedCrop(workload.shape[0], filter=workload.filter))
    if workload.name == "video":
        transforms.insert(0, pf.Frames(workload.shape[0], random=True))
    if workload.name == "diffusion":
        transforms.append(pf.Diffuse("cosine"))
    if variant in ("float16", "bfloat16"):
        transforms.append(pf.Cast(variant))
    if variant == "user transform":
        transforms.insert(1, _unchanged)  # between the built-ins, where it keeps them from fusing

    if workload.name == "pyramid":
        options["plan"] = pf.Progressive(lod=0.5)
    if variant == "channels first":
        options["channels_first"] = True
    if variant == "to torch":
        options["to"] = "torch"
    return pf.Loader(data, workload.batch, transforms=transforms, **options)


def _unchanged(batch, rng):
    return batch
