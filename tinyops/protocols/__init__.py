"""How an item becomes a prompt, and an output a score."""
