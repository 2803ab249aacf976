"""These modules read the per-sample logs of other evaluation tools: lm-eval, Inspect and HELM."""
