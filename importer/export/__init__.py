"""The run kind that writes a table or a query to a file."""
