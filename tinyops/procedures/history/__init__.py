"""A run is its own reference: each checkpoint is measured with the help of the others' answers."""
