"""One pass over the source, which settles all that a chunk cannot see alone."""
