"""The distributed executor: a Celery chord over Redis. The ledger makes its faults harmless."""
