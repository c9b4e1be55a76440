source: ../products.csv
key: sku
chunk_rows: 3
workers: 1
columns:
  brand_id: {from: brand, lookup: {table: brands, match: name}}
  gross: {expr: net * 2}
