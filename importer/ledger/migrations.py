"""The ledger's tables. Format version N is what the first N migrations make.

Never edit a released migration.
Times are seconds since 1970 by the database's clock, so workers' clocks need not agree.
"""

Migration = tuple[str, ...]

FIRST: Migration = (
    "CREATE TABLE IF NOT EXISTS {format} (version INTEGER PRIMARY KEY){options}",
    # `target` identifies the table. `turn` orders the runs that want it. `halt` is the status in
    # which a run has been told to end. `owed` marks an ended run that is still finalizing.
    """CREATE TABLE IF NOT EXISTS {runs} (
    id {name} PRIMARY KEY, kind {name} NOT NULL, target {name} NOT NULL, turn BIGINT NOT NULL,
    table_name {text} NOT NULL, scope {text} NOT NULL, mode {name} NOT NULL, source {text} NOT NULL,
    pipeline {name}, fingerprint {name}, queued INTEGER NOT NULL, status {name} NOT NULL,
    halt {name}, holder {name}, lease_until DOUBLE PRECISION NOT NULL, epoch BIGINT NOT NULL,
    planned INTEGER NOT NULL, owed INTEGER NOT NULL,
    progress DOUBLE PRECISION NOT NULL, scanned BIGINT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL, started_at DOUBLE PRECISION, ended_at DOUBLE PRECISION,
    error {text}, error_kind {name}, report {text} NOT NULL, spec {text} NOT NULL, plan {text}
){options}""",
    "CREATE INDEX _importer_runs_target ON {runs} (target, turn)",
    "CREATE INDEX _importer_runs_created ON {runs} (created_at, turn)",
    "CREATE INDEX _importer_runs_status ON {runs} (status, ended_at)",
    "CREATE INDEX _importer_runs_owed ON {runs} (owed)",
    "CREATE INDEX _importer_runs_pipeline ON {runs} (pipeline, created_at, turn)",
    # Handing out turns has a row of its own, so a new run never waits for a chunk's transaction.
    # `free_at` is when the table's rate limit lets the next chunk write.
    """CREATE TABLE IF NOT EXISTS {turns} (
    target {name} PRIMARY KEY, turn BIGINT NOT NULL, free_at DOUBLE PRECISION NOT NULL
){options}""",
    # The one run that may write a table. `owed_key` is the key that a new table still lacks.
    """CREATE TABLE IF NOT EXISTS {owners} (
    target {name} PRIMARY KEY, run_id {name}, epoch BIGINT NOT NULL, owed_key {text}
){options}""",
    # Every job: chunks from number 0 up; the plan and finish steps as -1; hooks below that.
    # `weight` counts the rows to write.
    # `due_at` is when the next attempt may start: the end of a lease, or of a backoff.
    """CREATE TABLE IF NOT EXISTS {chunks} (
    run_id {name} NOT NULL, number INTEGER NOT NULL, kind {name} NOT NULL, state {name} NOT NULL,
    weight BIGINT NOT NULL, attempts INTEGER NOT NULL, holder {name},
    due_at DOUBLE PRECISION NOT NULL,
    inserted BIGINT NOT NULL, updated BIGINT NOT NULL, unchanged BIGINT NOT NULL,
    superseded BIGINT NOT NULL, rejected BIGINT NOT NULL, deleted BIGINT NOT NULL,
    kept BIGINT NOT NULL, refused {text}, coordinates {text} NOT NULL, work {blob},
    PRIMARY KEY (run_id, number)
){options}""",
    "CREATE INDEX _importer_chunks_state ON {chunks} (state, due_at)",
    """CREATE TABLE IF NOT EXISTS {attempts} (
    id {name} PRIMARY KEY, run_id {name} NOT NULL, number INTEGER NOT NULL, worker {name} NOT NULL,
    ended_at DOUBLE PRECISION NOT NULL, error {text} NOT NULL, error_kind {name} NOT NULL
){options}""",
    "CREATE INDEX _importer_attempts_run ON {attempts} (run_id, number)",
    "CREATE INDEX _importer_attempts_ended ON {attempts} (ended_at)",
    # Rows rejected from chunk `number`, as Parquet. Chunk `finder` rejected them.
    """CREATE TABLE IF NOT EXISTS {rejects} (
    run_id {name} NOT NULL, number INTEGER NOT NULL, finder INTEGER NOT NULL,
    piece INTEGER NOT NULL, causes {text} NOT NULL, data {blob} NOT NULL,
    PRIMARY KEY (run_id, number, finder, piece)
){options}""",
    # What a chunk inserted, updated or deleted, as Parquet, with a hash of each key.
    """CREATE TABLE IF NOT EXISTS {changes} (
    run_id {name} NOT NULL, number INTEGER NOT NULL, piece INTEGER NOT NULL,
    action {name} NOT NULL, hasher {name} NOT NULL, hashes {blob} NOT NULL, data {blob} NOT NULL,
    PRIMARY KEY (run_id, number, piece)
){options}""",
    # What outlives runs, such as a pipeline's last columns.
    """CREATE TABLE IF NOT EXISTS {marks} (
    kind {name} NOT NULL, name {name} NOT NULL, value {text} NOT NULL,
    set_at DOUBLE PRECISION NOT NULL, PRIMARY KEY (kind, name)
){options}""",
)

MIGRATIONS: list[Migration] = [
    FIRST,
    ("ALTER TABLE {chunks} ADD skipped BIGINT NOT NULL DEFAULT 0",),
]
TABLES = ("format", "runs", "turns", "owners", "chunks", "attempts", "rejects", "changes", "marks")
