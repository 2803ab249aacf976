"""Ray: the connection and the workers."""
