"""Gaussian processes: one regression, one hyperprior, one training. Nothing here knows a differential equation."""
