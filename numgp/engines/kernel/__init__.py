"""The kernel engine: the method of the slides as it stands."""
