"""H.264 and HEVC may replace the header's parameter sets within the stream, as spliced files do.

A decoder that starts at a later key frame misses that, and may give wrong pixels with no error.
"""

from collections.abc import Iterator

_START_CODE = b"\0\0\1"


class ParameterSets:
    """Follows the key frames of one stream, in the order of the file."""

    def __init__(self, codec: str, header: bytes) -> None:
        self._is_hevc, self._header = codec == "hevc", header
        self._types = {"h264": (7, 8), "hevc": (32, 33, 34)}.get(codec, ())
        self._replaced: set[int] = set()

    def suffice_at(self, key_frame: memoryview) -> bool:
        """Whether this packet repeats each type of set that has ever differed from the header's."""
        repeated = set()
        for unit in filter(None, self._units(key_frame)) if self._types else ():
            unit_type = unit[0] >> 1 & 63 if self._is_hevc else unit[0] & 31
            if unit_type in self._types:
                repeated.add(unit_type)
                if bytes(unit).rstrip(b"\0") not in self._header:
                    self._replaced.add(unit_type)
        return self._replaced <= repeated

    def _units(self, packet: memoryview) -> Iterator[bytes | memoryview]:
        """Its NAL units. They have lengths if the header is an avcC or hvcC record."""
        place = 21 if self._is_hevc else 4
        if len(self._header) <= place or self._header[0] != 1:
            yield from bytes(packet).split(_START_CODE)[1:]
            return
        width, end = (self._header[place] & 3) + 1, 0
        while (start := end + width) < len(packet):
            end = start + int.from_bytes(packet[end:start])
            yield packet[start:end]
