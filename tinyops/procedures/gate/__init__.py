"""A gate tests a candidate against the champion, by the rules of a policy."""
