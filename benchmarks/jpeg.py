"""pixfeed's JPEG decoder beside libjpeg-turbo: whole files, from memory, on one thread."""

import argparse
import time
from pathlib import Path

import numpy as np
import simplejpeg

from pixfeed._kernels.baseline import decode, room_for

from .workloads import files_in

_ROUNDS = 7


def _compare(folder: Path) -> str:
    files = [np.fromfile(path, np.uint8) for path in files_in(folder)]
    sizes = [simplejpeg.decode_jpeg_header(file)[:2] for file in files]
    room = room_for(np.array(sizes), 3)
    places, stride = (room.ctypes.data, len(room)), lambda width: 3 * (width + 32)
    whole, corner, taken = [], [], []
    for file, (height, width) in zip(files, sizes, strict=True):
        job = file.ctypes.data, len(file), 1, height, width, 3, 0, 0
        if decode(*job, height, width, *places, stride(width)):
            pixels = room[: height * stride(width)].reshape(height, -1, 3)[:, :width]
            if not np.array_equal(pixels, simplejpeg.decode_jpeg(file)):
                raise SystemExit(f"The decoders differ on a file in {folder}.")
            taken.append((file,))
            whole.append((*job, height, width, *places, stride(width)))
            corner.append((*job, 1, 1, *places, stride(1)))

    contenders = (simplejpeg.decode_jpeg, taken), (decode, whole), (decode, corner)
    rounds = [[_microseconds(*each) for each in contenders] for _ in range(_ROUNDS)]
    theirs, ours, least = np.median(rounds, 0)
    cells = f"{len(taken):,} of {len(files):,}", f"{theirs:,.0f}", f"{ours:,.0f}"
    return f"| `{folder.name}` | {' | '.join(cells)} | {theirs / ours:.2f}x | {least:,.0f} |"


def _microseconds(function, calls: list[tuple]) -> float:
    start = time.thread_time()
    for arguments in calls:
        function(*arguments)
    return (time.thread_time() - start) / len(calls) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.jpeg", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="of JPEG files")
    folders = parser.parse_args().folders
    print("| input | files taken | libjpeg-turbo | pixfeed | speed | a window of one pixel |")
    print("|---|--:|--:|--:|--:|--:|")
    for folder in folders:
        print(_compare(folder))


if __name__ == "__main__":
    main()
