"""The engines: each maps latent variables to a trajectory, its derivative by them, and its error. See base.py."""
