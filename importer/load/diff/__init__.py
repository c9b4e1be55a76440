"""Comparing the file with the table by hashes, to find the rows that need writing."""
