"""Scores of a prediction against the truth, for NumPy, JAX and torch arrays and for scenes."""

from simlog.metrics._scenes import evaluate, table
from simlog.metrics._scores import correlation, mse, nrmse, spectrum, vrmse

__all__ = ["correlation", "evaluate", "mse", "nrmse", "spectrum", "table", "vrmse"]
