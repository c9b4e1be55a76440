"""What Python users call. The command line is a thin layer over this."""
