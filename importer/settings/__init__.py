"""Frozen settings: the options of one load, and the configuration around it."""
