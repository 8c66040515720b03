from typing import Any

import numpy as np

is_less: np.ufunc
either: np.ufunc

class Tape:
    capacity: int
    def __init__(self, program: Any, capacity: int) -> None: ...
