"""A training script has its model scored: in its own process, or by the companion process that it starts."""
