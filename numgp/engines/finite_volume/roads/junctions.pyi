from collections.abc import Sequence

from numgp.arrays import Array

class JunctionRule:
    def __init__(self, settings: Array, split: Array, priority: Array, faces: Sequence[int]) -> None: ...
    def share(self, flux: Array) -> int: ...
