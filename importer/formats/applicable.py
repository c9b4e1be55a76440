"""Which reading options apply to which formats."""

from importer.errors import UsageError
from importer.formats.layout import Layout
from importer.settings.reading import Reading

FORMATS = {
    "delimiter": ("csv",),
    "quote": ("csv",),
    "escape": ("csv",),
    "encoding": ("csv", "jsonl"),
    "skip_rows": ("csv", "jsonl", "xlsx"),
    "no_header": ("csv", "xlsx"),
    "sheet": ("xlsx",),
}


def check_applicable(layout: Layout, reading: Reading) -> None:
    """Refuse an option that no file of the source has a use for."""
    if layout.mended:  # The options describe the file that its rows came from.
        return
    found, defaults = {part.format for part in layout.parts}, Reading()
    for name, formats in FORMATS.items():
        if getattr(reading, name) != getattr(defaults, name) and found.isdisjoint(formats):
            first = layout.parts[0]
            raise UsageError(
                f"--{name.replace('_', '-')} has no effect on {first.name} ({first.format})."
                f" It applies to {' and '.join(formats)}. Leave it out."
            )
