"""`tinyops doctor` checks a set-up before a long run depends on it."""
