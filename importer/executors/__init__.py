"""Executors only deliver jobs. The steps, and the ledger behind them, decide everything else."""
