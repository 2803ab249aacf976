"""Finding, verifying and fingerprinting checkpoints."""
