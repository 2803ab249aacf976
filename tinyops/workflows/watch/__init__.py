"""The watcher scores every checkpoint that a trainer saves."""
