"""What the user states: equation text, domain, boundary and data."""
