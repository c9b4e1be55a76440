"""The rules that look at the stored row: `newer`, `delete_when`, `empty` and `default`."""

from importer.load.spec import Plan
from importer.settings.options import Options


def with_row_rules(plan: Plan, options: Options) -> Plan:
    return plan
