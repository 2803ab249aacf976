"""The readers turn users' tables, data sets and evaluation logs into items and scores."""
