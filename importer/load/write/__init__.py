"""Writing one chunk: read, type, classify, write, record."""
