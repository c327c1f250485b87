"""How many compute units a share is. ROCm drops a mask that it dislikes, and grants the card."""

from __future__ import annotations

from typing import NamedTuple

from accelscope.model.plan import Facts, SliceError


class Layout(NamedTuple):
    units: int
    quantum: int  # A mask starts at a multiple of it, and is a multiple of it long.
    is_paired: bool  # RDNA's units work in pairs.

    def length(self, percent: int) -> int:
        group = 2 if self.is_paired else 1
        nearest = (self.units // group * percent + 50) // 100 * group
        length = nearest // self.quantum * self.quantum
        if not length:
            least = -(-self.quantum * 100 // self.units)
            raise SliceError(
                f"{percent}% of the cores round down to nothing: this card's {self.units} compute "
                f"units are handed out {self.quantum} at a time, so ask for {least}% or more"
            )
        return length


def layout_of(properties: Facts) -> Layout:
    """From a KFD node's properties."""

    def known(key: str) -> int:
        if not properties.get(key):
            raise SliceError(f"KFD gives no {key} for this card, so no mask of its cores is safe")
        return int(properties[key])

    family = known("gfx_target_version") // 10000
    units = known("simd_count") // known("simd_per_cu")
    if family == 9:  # Bit b belongs to XCC b % count, and an XCC with no bit is not limited.
        layout = Layout(units, known("num_xcc"), False)
    elif 10 <= family <= 12:
        layout = Layout(units, 2 * (known("array_count") // known("simd_arrays_per_engine")), True)
    else:
        raise SliceError(f"no mask of the cores is known to hold on gfx{family}; leave out --cores")
    if not 0 < layout.quantum <= units:
        raise SliceError("KFD's counts of this card's compute units contradict each other")
    return layout
