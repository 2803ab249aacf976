"""The statistics take arrays and return arrays, and know nothing of files, models or MLflow."""
