"""Traffic on networks of roads, on top of the cells of `numgp.marching`."""
