# Loads each CSV file that lands in a bucket, then archives it. `importer watch` starts it.
# It needs AWS credentials and the two variables below. docs/schedules.md has the set-up.
source: s3://${SUPPLIER_BUCKET}/incoming/*.csv
table: prices
key: sku
trigger: {sqs: "${EVENTS_QUEUE_URL}"}     # With no queue: {poll: 30s}
cleanup: {archive: "s3://${SUPPLIER_BUCKET}/done/"}
