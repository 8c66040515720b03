from collections.abc import Sequence
from typing import Any

from numgp.arrays import Array, Orders
from numgp.posterior.trajectory import BlockLayout

def add_derivative(
    polynomials: Sequence[Any],
    steps: Array,
    chosen: Array,
    points: Array,
    factors: Array,
    layout: BlockLayout,
    block: int,
    orders: Orders,
    in_time: int,
    out: Array,
) -> None: ...
