"""Each database: the connection, the ledger, and the privileges that the pipelines need."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from importer.api import sources
from importer.destinations import Connection, catalog_of, dialect_of
from importer.destinations.dialect import Grantee
from importer.errors import DatabaseError, UsageError
from importer.ledger import Ledger, Store, migrations, privileges
from importer.settings.config import Config
from importer.settings.modes import DELETING, UPDATING
from importer.settings.pipelines import Pipeline
from importer.setup.ddl import role
from importer.setup.doctor import places
from importer.setup.doctor.findings import Finding, Findings, guarded

APPLY = "Have the database's owner apply what `importer init --sql` prints, with its GRANT lines."


def _no_ledger(ledger: Ledger) -> Finding:
    db, message = ledger.db, f"{ledger.db.name} has no ledger yet"
    try:
        ledger.check_replication()
    except DatabaseError as error:
        return Finding("ledger", "problem", f"{message}. {error}", APPLY)
    homeless = ledger.schema and not dialect_of(db).has_schema(ledger.schema)
    if not homeless and privileges.may_create(db, ledger.words["format"]):
        return Finding("ledger", "ok", f"{message}. The first run creates it.")
    if homeless and privileges.may_create(db, catalog_of(db).resolve("_importer_format")):
        message += f". The first run can create it only if this role may create {ledger.schema}."
        return Finding("ledger", "warning", message, APPLY)
    return Finding("ledger", "problem", f"{message}, and this role cannot create one.", APPLY)


def _is_deliberate(grantee: Grantee) -> bool:
    """It has just what the GRANT lines of `init --sql` give, and no default explains that."""
    as_printed = grantee.on_all and grantee.privileges == set(privileges.ON_ROWS)
    return as_printed and not grantee.by_default and grantee.name != "PUBLIC"


def _access(ledger: Ledger) -> Findings:
    """Who else can get at the ledger, which holds copies of the tables' rows."""
    db, tables = ledger.db, [ledger.words[name] for name in migrations.TABLES]
    grantees = dialect_of(db).grantees(tables)
    if others := ", ".join(one.name for one in grantees if not _is_deliberate(one)):
        message = f"The ledger in {db.name} holds copies of rows, and is open to {others}."
        revoke = f"REVOKE ALL ON {', '.join(tables)} FROM {others} CASCADE;"
        yield Finding("ledger", "problem", message, f"As its owner: {revoke}")
    if users := ", ".join(one.name for one in grantees if _is_deliberate(one)):
        yield Finding("ledger", "ok", f"Use of the ledger was also granted to {users}.")
    if publications := ", ".join(ledger.publications()):
        message = f"The publication {publications} sends the ledger, with its copies of rows."
        fix = "Check that every subscriber has its tables, or stop publishing them."
        yield Finding("ledger", "warning", message, fix)


def _ledger(ledger: Ledger) -> Findings:
    db, version = ledger.db, ledger.version()
    if not version:
        yield _no_ledger(ledger)
    elif version < len(migrations.MIGRATIONS):
        message = (
            f"The ledger in {db.name} is older. The next run upgrades it, if its role owns it."
        )
        yield Finding("ledger", "warning", message, APPLY)
    elif lacks := privileges.lacking_in_ledger(ledger):
        grants = " ".join(privileges.grant(some, table, role(db)) for table, some in lacks.items())
        message = f"This role cannot use all of the ledger in {db.name}."
        yield Finding("ledger", "problem", message, f"As its owner: {grants}")
    else:
        yield Finding("ledger", "ok", f"The ledger in {db.name} is up to date and writable.")
    if version:
        yield from _access(ledger)


def _needs(pipeline: Pipeline) -> list[tuple[str, Sequence[str]]]:
    """Each table that the pipeline names, and the privileges that its runs use on it."""
    if pipeline.export:
        return [(pipeline.export.table, ["SELECT"])] if pipeline.export.table else []
    wanted = ["SELECT", "INSERT"] + ["UPDATE"] * (pipeline.mode in UPDATING)
    deletes = pipeline.mode in DELETING or bool(pipeline.delete_when)
    wanted += ["DELETE"] * (deletes and not (pipeline.soft_delete or pipeline.versions))
    table = pipeline.table or sources.table_name(pipeline.source, pipeline.name)
    lookups = [rule.lookup for rule in pipeline.columns.values() if rule.lookup]
    others = [(one.table, ["SELECT"] + ["INSERT"] * (one.missing == "create")) for one in lookups]
    return [(table, wanted), *others]


def _tables(subject: str, db: Connection, pipeline: Pipeline) -> Findings:
    for number, (name, wanted) in enumerate(_needs(pipeline)):
        if table := catalog_of(db).describe(name, views="INSERT" not in wanted):
            own = [c.name for c in table.columns if not (c.generated or c.computed)]
            if lacks := privileges.lacking(db, table.sql, own or table.names, wanted):
                fix = f"As its owner: {privileges.grant(lacks, table.sql, role(db))}"
                yield Finding(subject, "problem", f"Cannot {', '.join(lacks)} in {name}.", fix)
            else:
                yield Finding(subject, "ok", f"May {', '.join(wanted)} in {name}.")
        elif number or pipeline.export:  # Only the table that it loads is created.
            fix = "Load it first, or correct its name."
            yield Finding(subject, "warning", f"There is no table {name} to read.", fix)
        elif publications := ", ".join(catalog_of(db).publications(catalog_of(db).resolve(name))):
            message = f"Creating {name} would stop subscribers of the publication {publications}."
            fix = "Create it on each subscriber, then here. A dry run prints the statement."
            yield Finding(subject, "problem", message, fix)
        elif privileges.may_create(db, catalog_of(db).resolve(name)):
            yield Finding(subject, "ok", f"The first run creates the table {name}.")
        else:
            message = f"This role sees no table {name}, and cannot create it."
            fix = "Correct `table`, or have the owner create it and grant the role its rows."
            yield Finding(subject, "problem", message, fix)


def _file(path: Path, timeout: float) -> Findings:
    if not path.parent.is_dir():
        message = f"There is no folder {path.parent}."
        yield Finding("database", "problem", message, "Create it, or correct `database`.")
    elif path.exists() and not os.access(path, os.R_OK | os.W_OK):
        fix = "Give this user read and write access."
        yield Finding("database", "problem", f"Cannot write {path}.", fix)
    else:
        yield from places.writable("database", str(path.parent), "database", timeout)


def _database(config: Config, url: str, pipelines: Sequence[Pipeline]) -> Findings:
    store = Store(config, url, create=False)
    # Exports are recorded in the default database, so one that they only read may be read-only.
    written = not pipelines or not all(one.export for one in pipelines) or url == config.url()
    for file in store.adapter.files(url)[:1] if written else ():
        found = list(_file(Path(file), config.timeouts.io.amount))
        yield from found
        if found[0].level == "problem":
            return
    with closing(store.connect()) as db:
        if not db.files(url):
            yield Finding("database", "ok", f"{db.name} answers.")
        try:
            yield from _ledger(Ledger(db, config)) if written else ()
        except DatabaseError as error:
            yield Finding("ledger", "problem", str(error), f"If a privilege is missing: {APPLY}")
        for pipeline in pipelines:
            subject = f"pipeline {pipeline.name}"
            fix = "Check the table's name, and that the role may use its schema."
            yield from guarded(subject, _tables(subject, db, pipeline), fix)


def check(config: Config, only: str | None, pipelines: Sequence[Pipeline]) -> Findings:
    users: dict[str | None, list[Pipeline]] = {only: []}
    users |= {} if only else {name: [] for name in config.databases}
    for pipeline in pipelines:
        named = (pipeline.export.database if pipeline.export else None) or pipeline.database
        users.setdefault(only or named, []).append(pipeline)
    by_url: dict[str, list[Pipeline]] = defaultdict(list)
    for name, some in users.items():
        try:
            by_url[config.url(name)] += some
        except UsageError as error:
            fix = "Correct the name under `databases`, or set its variable."
            needed = some or name == only
            yield Finding("database", "problem" if needed else "warning", str(error), fix)
    for url, some in by_url.items():
        fix = "Check that the server runs, and the URL's host, port, name, role and password."
        yield from guarded("database", _database(config, url, some), fix)
