"""Other harnesses, such as lm-eval, can ask a bank's anchors and have their logs estimated."""
