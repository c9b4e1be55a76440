"""CSV and TSV. JSON Lines and xlsx are copied to CSV, and their rows read from that copy."""
