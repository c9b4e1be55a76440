"""The `_importer_*` tables, which alone decide a run's progress, cancellation and completion."""

from importer.ledger.store import Ledger, Store

__all__ = ["Ledger", "Store"]
