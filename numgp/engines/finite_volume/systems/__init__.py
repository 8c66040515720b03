"""Conservation laws of several fields: their waves, their sides, and what keeps their states possible."""
