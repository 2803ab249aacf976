"""The statistics of a run's checkpoints, each of which answered a few of the same items."""
