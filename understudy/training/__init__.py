"""Fitting a network: its samples, its optimiser, restarts, choosing an epoch and the run folder."""
