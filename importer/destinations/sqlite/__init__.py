"""SQLite 3.33 and later, through the standard library."""
