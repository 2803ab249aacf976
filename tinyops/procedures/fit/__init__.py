"""A fit turns reference models' responses into a cross-validated bank."""
