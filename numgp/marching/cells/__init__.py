"""Conservation laws with shocks, marched on artificial data that are cell averages."""
