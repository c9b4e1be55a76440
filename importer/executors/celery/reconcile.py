"""Sending again what the broker has lost. Every worker does this, so no person has to."""

import logging
from contextlib import suppress

from importer.errors import ImporterError, TransientError, describe
from importer.executors.celery.sending import Sender
from importer.executors.celery.upgrade import move_old_messages
from importer.ledger import Ledger, leases, runs
from importer.ledger.runs import Run
from importer.ledger.stores import Stores

log = logging.getLogger("importer")
SCAN_SECONDS = 3600
"""Between scans for old messages, as another application's lists may be long."""


def interval(stores: Stores) -> float:
    return min(3.0, stores.config.timeouts.io.amount / 3)


def _reconcile(ledger: Ledger, run: Run, sender: Sender, seconds: float) -> None:
    if leases.held(run):
        return
    expiring = run.lease_until - run.now < 2 * seconds + ledger.db.timeout / 4
    if run.queued and run.active and expiring:
        leases.keep_alive(ledger, run, ledger.db.timeout)
    broker = sender.broker
    if broker.drop(f"sent:{run.id}"):  # Only 0.1.0 leaves this marker.
        move_old_messages(broker)
    # A copy of a message does no harm, but a long queue must not be filled with copies.
    if broker.get(f"dispatched:{run.id}") and broker.length(sender.queue(run)):
        return
    # Whatever was on its way at the first look has arrived by the second.
    looking = broker.put(f"look:{run.id}", seconds=seconds * 0.9, new=True)
    if looking and not broker.put(f"seen:{run.id}", seconds=seconds * 2.5, new=True):
        sender.enqueue_next(ledger, run)


def reconcile(stores: Stores, sender: Sender) -> None:
    with suppress(ImporterError):  # The worker reports a lost broker.
        if sender.broker.put("scanned", seconds=SCAN_SECONDS, new=True):
            move_old_messages(sender.broker)
    for store in stores.known():
        try:
            if store.exists():
                with store.session() as ledger:
                    for run in runs.queued(ledger) + runs.finalizing(ledger, queued=True):
                        try:
                            _reconcile(ledger, run, sender, interval(stores))
                        except TransientError:
                            raise
                        except Exception as error:  # One run must not hold up the others.
                            problem = describe(error)
                            log.error("Cannot reconcile. %s", problem, extra={"run": run.id})
        except ImporterError as error:
            log.warning("Cannot reconcile. %s", error)
