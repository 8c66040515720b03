from numgp.arrays import Array

def gaps(
    probes: Array,
    repeats: Array,
    framed: Array,
    shares: Array,
    fine: tuple[Array, Array],
    coarse: tuple[Array, Array],
    reach: int,
    periodic: bool,
    bends: Array,
) -> tuple[Array, Array, Array, float, Array]: ...
