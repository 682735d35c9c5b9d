"""Functions on nested states: mappings, lists, tuples, dataclasses and registered classes."""

from simlog.errors import IncompatibleStructs
from simlog.struct._arrays import dtype, is_static_shape, shape, staticshape
from simlog.struct._functions import copy_with, flatten, isstruct, map, names, unflatten
from simlog.struct._kinds import constant, register, variable
from simlog.struct._matching import compare, zip
from simlog.struct._trace import Trace
from simlog.struct._walk import ALL_ITEMS, CONSTANTS, VARIABLES, unsafe

__all__ = [
    "ALL_ITEMS",
    "CONSTANTS",
    "VARIABLES",
    "IncompatibleStructs",
    "Trace",
    "compare",
    "constant",
    "copy_with",
    "dtype",
    "flatten",
    "is_static_shape",
    "isstruct",
    "map",
    "names",
    "register",
    "shape",
    "staticshape",
    "unflatten",
    "unsafe",
    "variable",
    "zip",
]
