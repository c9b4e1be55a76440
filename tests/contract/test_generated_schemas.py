"""On random schemas, a run, its dry run and its undo agree with plain SQL on a twin database.

`python -m benchmarks.schemas` tries many more seeds.
"""

from tests.support.schemas.trial import trials


def test_generated_schemas(db, tmp_path):
    with trials(db, tmp_path) as trial:
        for seed in range(8):
            trial(seed).run()
