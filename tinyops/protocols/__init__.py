"""A protocol says how an item becomes a prompt, and how a model's output becomes a score."""
