"""Diffusion that is steep, degenerate or switching: the same step on linear splines with a lumped mass."""
