source: ../items.csv
key: sku
chunk_rows: 2
finally:
  - command: [sh, -c, "cat >> ../finally.jsonl"]
