# Writes out the table that nightly-prices loads. Try it: importer run prices-export
export:
  table: prices
  to: "../.importer/exports/prices-{date}.parquet"    # Or s3://reports/prices-{date}.parquet
schedule: "0 6 * * *"
timezone: Europe/Berlin
