"""Logged evaluations are checked for drift, and a bank that has drifted is refitted."""
