source: ../stock.csv
key: sku
mode: sync
max_deleted: 1
finally:
  - command: [sh, -c, "cat >> ../finally.jsonl"]
