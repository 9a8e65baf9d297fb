"""Recognises MP4, MOV, MKV, WebM and AVI, and hands FFmpeg such a file and nothing else."""

import contextlib
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO, cast

from pixfeed._image.decoding import DecodeError
from pixfeed._util.extras import needs
from pixfeed._util.limits import MAX_FRAME_PIXELS

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video.stream import VideoStream

VIDEO_SUFFIXES = ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"

_FIRST_BOXES = b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip"
_IMAGE_BRANDS = b"avif", b"avis", b"heic", b"heix", b"mif1", b"msf1"
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_CHECKED_PARTS = 64  # of a file's top level; each may cost a remote request


def container_of(head: bytes) -> str | None:
    """FFmpeg's name for the container of a file that starts with these 12 bytes or more."""
    if head[4:8] in _FIRST_BOXES and head[8:12] not in _IMAGE_BRANDS:
        return "mov"
    if head[:4] == b"RIFF" and head[8:12] == b"AVI ":
        return "avi"
    return "matroska" if head[:4] == _MATROSKA else None


def check_complete(file: BinaryIO, container: str) -> None:
    """Raises if the file is shorter than it says. FFmpeg would just end the video early."""
    size, start = file.seek(0, io.SEEK_END), 0
    for _ in range(_CHECKED_PARTS):
        file.seek(start)
        length, holds_video = _top_level_part(file.read(16), container)
        start += length
        if start > size and holds_video:
            raise DecodeError(f"it is cut off, at {size:,} of at least {start:,} bytes")
        if start >= size or not length:
            return


def _top_level_part(head: bytes, container: str) -> tuple[int, bool]:
    """Its length, or 0 if that is not stated; and whether it matters, unlike a trailer."""
    if container == "avi":
        length = int.from_bytes(head[4:8], "little")
        return 0 if length == 0xFFFFFFFF else 8 + length, head[:4] == b"RIFF"
    if container == "mov":
        length = int.from_bytes(head[:4])
        length = int.from_bytes(head[8:16]) if length == 1 else length
        return length, head[4:8] in (b"mdat", b"moov", b"moof")
    if head[:4] not in (_MATROSKA, _SEGMENT) or not any(head[4:5]):
        return 0, False
    width = 9 - head[4].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[4 : 4 + width]) & unknown
    return 0 if length == unknown else 4 + width + length, True


@contextlib.contextmanager
def video_stream(file: BinaryIO, container: str, probe: bool) -> Iterator["VideoStream"]:
    """The first video stream, with a decoder that works on the calling thread and reports damage.

    To `probe` is FFmpeg's custom: it decodes a few frames to learn what the header leaves out.
    """
    with needs("av", "Reading videos"):
        import av

    # The container is not guessed, so no playlist is parsed; and no protocol may open anything.
    options = {"protocol_whitelist": "none", "enable_drefs": "0", "threads": "1"}
    options |= {"max_pixels": str(MAX_FRAME_PIXELS)} if probe else {"codec_whitelist": "none"}
    reader = _Reader(file)
    try:
        with av.open(reader, "r", container, options, metadata_errors="replace") as opened:
            cover = av.stream.Disposition.attached_pic
            stream = next((s for s in opened.streams.video if cover not in s.disposition), None)
            if stream is None:
                raise DecodeError("it has no video stream")
            for other in opened.streams:
                if other.index != stream.index:
                    other.discard = av.stream.Discard.all
            _set_up_decoder(stream)
            yield stream
    except av.FFmpegError as error:
        raise DecodeError(f"it is damaged, or of an unusual kind ({error.strerror})") from error
    finally:
        if reader.failure is not None:  # the storage is to blame for whatever followed
            raise reader.failure


def demuxer_of(stream: "VideoStream") -> "InputContainer":
    return cast("InputContainer", stream.container)


def _set_up_decoder(stream: "VideoStream") -> None:
    decoder = stream.codec_context
    if decoder is None:
        raise DecodeError("PyAV has no decoder for its codec")
    if decoder.height * decoder.width > MAX_FRAME_PIXELS:
        raise DecodeError(
            f"it claims to be {decoder.width}x{decoder.height}, but a frame has at most "
            f"{MAX_FRAME_PIXELS:,} pixels"
        )
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    if decoder.name != "h264":  # which marks damaged frames, and would reject harmless flaws
        decoder.options["err_detect"] = "explode"


class _Reader:
    """A file for FFmpeg, which would take a failure to read it for damage or for its end."""

    def __init__(self, file: BinaryIO) -> None:
        self.failure: BaseException | None = None
        self._file = file
        self._size, self._position = file.seek(0, io.SEEK_END), 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if not 0 <= position < 1 << 63:
            return -1
        self._position = position
        return position

    def read(self, size: int) -> bytes:
        if self.failure is not None or self._position >= self._size:
            return b""
        try:
            self._file.seek(self._position)
            data = self._file.read(size)
        except BaseException as error:
            self.failure, data = error, b""
        self._position += len(data)
        return data
