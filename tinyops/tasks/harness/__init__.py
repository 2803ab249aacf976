"""These modules run in lm-eval's own process, and only they import it. `../process.py` is the caller's side."""
