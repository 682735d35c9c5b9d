"""Differentiable losses over structs of NumPy, JAX, torch or TensorFlow arrays.

Each is summed over the struct's variables. The first axis of every leaf is the batch.
"""

from simlog.losses._backends import backend_for as backend_for
from simlog.losses._functions import frequency_loss, l1_loss, l2_loss, l_n_loss

__all__ = ["frequency_loss", "l1_loss", "l2_loss", "l_n_loss"]
