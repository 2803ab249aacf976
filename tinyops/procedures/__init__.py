"""Procedures are the statistics of a bank and a model, which they reach only through `ask`."""
