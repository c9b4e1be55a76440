"""The steps of a run: plan, chunk and finish. Every executor calls these same ones."""
