"""The run kind that puts a file's rows into a table."""
