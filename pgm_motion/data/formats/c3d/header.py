"""C3D's first block, which gives the layout of its frames and holds up to 18 events."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pgm_motion.data.formats.c3d.processors import BLOCK_BYTES, Processor

MAGIC = 80
_LAYOUT = np.dtype(
    [
        ("parameter_block", "u1"),
        ("magic", "u1"),
        ("points", "<u2"),
        ("analog_samples", "<u2"),  # of all channels, in one frame
        ("first", "<u2"),
        ("last", "<u2"),
        ("longest_gap", "<u2"),
        ("scale", "<f4"),  # negative if the frames are floats
        ("data_block", "<u2"),
        ("samples_a_frame", "<u2"),
        ("rate", "<f4"),
        ("reserved", "V274"),
        ("long_event_labels", "<u2"),
        ("events", "<u2"),
        ("reserved_before_events", "V2"),
        ("event_times", "<f4", 18),
        ("event_flags_and_labels", "V92"),
        ("reserved_after_events", "V44"),
    ]
)


@dataclass(frozen=True, eq=False)
class Header:
    """`fields` is one record of the layout above."""

    fields: np.ndarray

    @classmethod
    def blank(cls) -> Self:
        return cls(np.zeros((), _LAYOUT))

    @classmethod
    def parse(cls, block: bytes, processor: Processor) -> Self:
        fields = np.frombuffer(block[:BLOCK_BYTES], _LAYOUT).reshape(()).copy()
        for name in _LAYOUT.names or ():
            kind = _LAYOUT[name].base
            if kind in ("<u2", "<f4"):
                decode = processor.floats if kind == "<f4" else processor.integers
                fields[name] = decode(fields[name].tobytes()).view(kind).reshape(_LAYOUT[name].shape)
        return cls(fields)

    def __getitem__(self, name: str) -> int:
        return int(self.fields[name])

    @property
    def scale(self) -> float:
        return float(self.fields["scale"])

    @property
    def rate(self) -> float:
        return float(self.fields["rate"])

    def packed(self, **changes: float) -> bytes:
        """For an Intel processor, with the parameters in the next block."""
        fields = self.fields.copy()
        fields["reserved"] = bytes(_LAYOUT["reserved"].itemsize)  # it may point to a block that is not written
        for name, value in ({"parameter_block": 2, "magic": MAGIC} | changes).items():
            fields[name] = value
        return fields.tobytes()
