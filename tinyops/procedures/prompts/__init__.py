"""A race ranks prompt templates on one model."""
