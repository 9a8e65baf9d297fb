"""A Dataset inside PyTorch's own DataLoader."""

import multiprocessing
import shutil
import warnings

import h5py
import numpy as np
import pytest
from support import random_pixels, save_image

import pixfeed as pf

PIXELS = random_pixels(12, 8, 8, 3)

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total)")


@pytest.fixture
def data(tmp_path):
    """The same images from several kinds of storage, all read once already."""
    np.save(tmp_path / "a.npy", PIXELS)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("image", data=PIXELS, chunks=(5, 8, 8, 3), compression="gzip")
    for row, pixels in enumerate(PIXELS):
        save_image(tmp_path / "folder" / f"{row:02}.png", pixels)
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "folder")
    data = pf.open(
        {
            "image": tmp_path / "a.npy",
            "hdf5": tmp_path / "a.h5",
            "zip": archive,
            "cached": pf.open(tmp_path / "folder").resize(8).cache(),
            "label": np.arange(12),
            "caption": list("abcdefghijkl"),
        }
    )
    data[:3]
    return data


@pytest.mark.parametrize("start", [None, "fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_dataset_gives_the_right_rows_in_workers(start, data):
    import torch

    if start and start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {start}")
    options = {"num_workers": 2, "multiprocessing_context": start, "timeout": 300} if start else {}
    seeded = torch.Generator().manual_seed(0)
    rows = []
    for batch in torch.utils.data.DataLoader(data, 5, shuffle=True, generator=seeded, **options):
        labels = batch["label"].tolist()
        for name in "image", "hdf5", "zip", "cached":
            np.testing.assert_array_equal(batch[name].numpy(), PIXELS[labels], strict=True)
        assert batch["caption"] == ["abcdefghijkl"[row] for row in labels]
        rows += labels
    assert sorted(rows) == list(range(12))


def test_a_loader_in_each_of_several_workers_is_refused_unless_it_has_a_rank():
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Wrapped(IterableDataset):
        def __init__(self, ranked):
            self.ranked = ranked

        def __iter__(self):
            ranks = {"rank": get_worker_info().id, "world_size": 2} if self.ranked else {}
            return iter(pf.Loader(pf.open(PIXELS), 3, **ranks))

    def rows(ranked):
        workers = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 300}
        return [
            r for b in DataLoader(Wrapped(ranked), None, **workers) for r in b["index"].tolist()
        ]

    assert rows(ranked=True) == pf.Loader(pf.open(PIXELS), 12).at(0)["index"].tolist()
    with pytest.raises(ValueError, match="would all give the same batches"):
        rows(ranked=False)


def test_a_loader_in_one_worker_warns_that_it_starts_again_unless_it_is_given_the_epoch():
    from torch.utils.data import DataLoader, IterableDataset

    loader = pf.Loader(pf.open(PIXELS), 12)

    class Wrapped(IterableDataset):
        def __iter__(self):
            with warnings.catch_warnings(action="error", category=pf.DataWarning):
                return iter(loader)

    workers = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 300}
    with pytest.raises(pf.DataWarning, match="starts at epoch 0 again"):
        list(DataLoader(Wrapped(), None, **workers))
    for epoch in range(2):
        loader.set_epoch(epoch)
        [batch] = DataLoader(Wrapped(), None, **workers)
        assert batch["index"].tolist() == loader.at(12 * epoch)["index"].tolist()
