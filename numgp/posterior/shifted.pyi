from numgp.arrays import Array

def add_shifted(
    out: Array,
    chosen: Array,
    factor: float,
    places: Array,
    edges: Array,
    periodic: bool,
    columns: Array,
    slope: Array,
    order: int,
    latents: Array,
    moves: Array,
) -> None: ...
