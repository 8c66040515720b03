"""`fit`: one Gaussian process over all coordinates, conditioned on readings, equations and symmetries."""
