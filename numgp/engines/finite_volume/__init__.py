"""The engine for conservation laws with shocks, whose artificial data are cell averages."""
