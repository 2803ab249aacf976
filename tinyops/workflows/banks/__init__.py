"""From the bank that a user names to one whose items can be put to a model."""
