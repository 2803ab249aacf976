"""Every call to MLflow is made in this package."""
