from collections.abc import Sequence

from numgp.arrays import Array

class JunctionRule:
    def __init__(self, split: Array, priority: Array, faces: Sequence[int], members: int, unit: float) -> None: ...
    def share(self, flux: Array) -> int: ...
