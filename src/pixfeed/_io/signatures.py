"""Recognises a TFRecord by its first bytes."""


def starts_with_record(head: bytes) -> bool:
    """Whether these bytes begin as a TFRecord does: with a length and its masked CRC-32C.

    It is plain Python, so that opening other files compiles no kernel.
    """
    if len(head) < 12 or any(head[5:8]):
        return False
    crc = int.from_bytes(head[:8], "little") ^ 0xFFFFFFFF
    for _ in range(64):
        crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    crc ^= 0xFFFFFFFF
    return head[8:12] == (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")
