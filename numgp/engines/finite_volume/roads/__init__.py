"""Traffic on networks of roads, as a flow on cells."""
