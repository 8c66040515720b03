"""The saved format, apart from the classes: the archive, and one table for each version."""
