"""Edit formats: what the model is asked for, and how its reply becomes a child of the parent."""
