"""The store in PhiFlow's layout: an npz file for each leaf and frame."""

from simlog._format.npz._fitting import obstacles
from simlog._format.npz._store import NpzStore
