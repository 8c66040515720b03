from numgp.arrays import Array

def gaps(
    probes: Array,
    repeats: Array,
    framed: Array,
    shares: Array,
    fine: tuple[Array, Array],
    coarse: tuple[Array, Array],
    periodic: bool,
    is_joined: bool,
) -> tuple[Array, Array, Array, Array]: ...
