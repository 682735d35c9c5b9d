"""Sweeps: one simulation over many parameter sets, on this machine or on a cluster."""

from simlog.cluster._failures import Failure, SweepError
from simlog.cluster._sweep import sweep

__all__ = ["Failure", "SweepError", "sweep"]
