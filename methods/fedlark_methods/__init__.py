"""The API that methods are written against, and the built-in methods, which use nothing else."""
