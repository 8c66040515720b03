from typing import Any

import numpy as np

nothing: np.ufunc
is_less: np.ufunc
either: np.ufunc

class Tape:
    capacity: int
    def __init__(self, program: Any, capacity: int) -> None: ...

def polynomial_values(breaks: np.ndarray, coefficients: np.ndarray, values: np.ndarray) -> np.ndarray: ...
