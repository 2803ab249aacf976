"""What the commands do, from references to logged results."""
