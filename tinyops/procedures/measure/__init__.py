"""A measurement picks items, asks a model, and estimates its scores."""
