import io
import itertools
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image


def _content(value):
    """A number stands for a small PNG of that grey, so a row's pixels say which file it is."""
    if isinstance(value, int):
        stream = io.BytesIO()
        Image.fromarray(np.full((4, 5), value, np.uint8)).save(stream, "PNG")
        return stream.getvalue()
    return value.encode() if isinstance(value, str) else value


@pytest.fixture
def write(tmp_path):
    """Writes {name: content} as a folder, or as the archive that the suffix names."""

    def write(where, files):
        path = tmp_path / where
        path.parent.mkdir(parents=True, exist_ok=True)
        files = {name: _content(value) for name, value in files.items()}
        if path.suffix == ".zip":
            methods = itertools.cycle([zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
            with zipfile.ZipFile(path, "w") as archive:
                for name, data in files.items():
                    archive.writestr(name, data, next(methods))
        elif path.suffix in (".tar", ".tgz"):
            with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
                for name, data in files.items():
                    info = tarfile.TarInfo(name)
                    info.size = len(data)
                    archive.addfile(info, io.BytesIO(data))
        else:
            for name, data in files.items():
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                (path / name).write_bytes(data)
        return path

    return write


@pytest.fixture(params=["", ".zip", ".tar", ".tgz"])
def pack(request, write):
    """Writes files in the order of their names, in each kind of container."""
    numbers = itertools.count()
    return lambda files: write(f"set{next(numbers)}{request.param}", dict(sorted(files.items())))


@pytest.fixture
def rows():
    """A dataset as lists, with each image as its grey."""

    def rows(data):
        return {
            name: values[:, 0, 0, 0].tolist() if np.ndim(values) == 4 else np.array(values).tolist()
            for name, values in data[:].items()
        }

    return rows


@pytest.fixture
def png():
    return _content
