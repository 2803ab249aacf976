"""Statistical procedures, which reach a model only through `ask`."""
