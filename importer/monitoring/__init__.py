"""How things stand: one look at everything, as a verdict or as metrics. It needs no polars."""
