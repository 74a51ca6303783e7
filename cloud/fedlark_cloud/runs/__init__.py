"""A run's life: the queue, its execution, and its results."""
