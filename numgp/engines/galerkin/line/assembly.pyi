from typing import Any

from numgp.arrays import Array
from numgp.engines.galerkin.line.terms import LineTerms

class KnownValues:
    def __init__(self, uniform: Array, uniform_changes: Array, varying: Array, varying_changes: Array) -> None: ...

class LineForm:
    terms: LineTerms
    def __init__(self, terms: LineTerms, known: Any) -> None: ...
