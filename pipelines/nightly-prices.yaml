# A supplier's whole price list, every night. Try it: importer run nightly-prices
source: ../sample_data/prices.csv
table: prices
key: sku
mode: sync                # Rows that the list no longer has are deleted,
max_deleted: 20%          # unless they are so many that someone should look first.
schedule: "30 2 * * *"    # `importer scheduler` starts it.
timezone: Europe/Berlin
expect_every: 26h
