"""Parquet. Only its reader needs pyarrow, which is slow to import."""
