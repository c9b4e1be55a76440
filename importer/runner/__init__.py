"""The life of any run: its jobs, their attempts, its lease and its hooks."""
