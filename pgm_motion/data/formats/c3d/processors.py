"""How each of C3D's three processors stores its numbers."""

from enum import IntEnum

import numpy as np

BLOCK_BYTES = 512


class Processor(IntEnum):
    INTEL = 84
    DEC = 85
    MIPS = 86

    def integers(self, raw: bytes) -> np.ndarray:
        return np.frombuffer(raw, ">i2" if self is Processor.MIPS else "<i2").astype("<i2", copy=False)

    def floats(self, raw: bytes) -> np.ndarray:
        if self is Processor.DEC:  # its halves are swapped, and its exponent is two higher
            halves = np.frombuffer(raw, "<u2").reshape(-1, 2)[:, ::-1]
            with np.errstate(invalid="ignore"):
                return np.ascontiguousarray(halves).view("<f4").ravel() / np.float32(4)
        return np.frombuffer(raw, ">f4" if self is Processor.MIPS else "<f4").astype("<f4", copy=False)


def padding(size: int) -> bytes:
    """What fills the last block."""
    return bytes(-size % BLOCK_BYTES)
