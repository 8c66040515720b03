"""The default engine: the conditioning of each step in weight space, on splines that follow the solution."""
