"""This package turns a prompt into an answer: it tokenises, runs an engine, caches the replies and grades them."""
