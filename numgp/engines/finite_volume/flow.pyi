from numgp.arrays import Array

class Flow:
    def magnitudes(self) -> Array | float: ...
