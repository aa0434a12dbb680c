"""A run's folder: creating it, continuing it, and reading it."""
