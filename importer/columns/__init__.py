"""From a file's text cells to a table's columns: names, types and canonical values."""

from importer.columns.column import Column, Use
from importer.columns.convert import convert
from importer.columns.inference import TypeInference
from importer.columns.names import match
from importer.columns.values import canonical, comparable

__all__ = ["Column", "TypeInference", "Use", "canonical", "comparable", "convert", "match"]
