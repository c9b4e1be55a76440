"""From a file's cells to values that the table can take."""
