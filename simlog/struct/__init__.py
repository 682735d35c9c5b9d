"""Functions on nested states: mappings, lists, tuples, dataclasses and registered classes."""

from simlog.errors import IncompatibleStructs
from simlog.struct._arrays import dtype, is_static_shape, shape, staticshape
from simlog.struct._closures import FUNCTION as FUNCTION
from simlog.struct._closures import METHODS as METHODS
from simlog.struct._closures import bound_to as bound_to
from simlog.struct._closures import function_name as function_name
from simlog.struct._closures import function_named as function_named
from simlog.struct._closures import lent_to as lent_to
from simlog.struct._functions import copy_with, flatten, isstruct, map, names, unflatten
from simlog.struct._holdings import PLAIN_OBJECT as PLAIN_OBJECT
from simlog.struct._holdings import array_in as array_in
from simlog.struct._holdings import arrays_beside_fields as arrays_beside_fields
from simlog.struct._holdings import holdings as holdings
from simlog.struct._holdings import is_data as is_data
from simlog.struct._holdings import is_hashed_by_value as is_hashed_by_value
from simlog.struct._holdings import last_resort_kind as last_resort_kind
from simlog.struct._holdings import other_attributes as other_attributes
from simlog.struct._holdings import set_attributes as set_attributes
from simlog.struct._kinds import constant, register, variable
from simlog.struct._kinds import kind_of as kind_of
from simlog.struct._matching import compare, zip
from simlog.struct._memory import Placement as Placement
from simlog.struct._memory import overlapping as overlapping
from simlog.struct._memory import overlapping_on_devices as overlapping_on_devices
from simlog.struct._memory import placed as placed
from simlog.struct._objects import DEQUE as DEQUE
from simlog.struct._objects import STATEFUL as STATEFUL
from simlog.struct._objects import is_stateful as is_stateful
from simlog.struct._objects import object_kind as object_kind
from simlog.struct._rebuild import Kind as Kind
from simlog.struct._rebuild import attributes as attributes
from simlog.struct._rebuild import is_made_of_attributes as is_made_of_attributes
from simlog.struct._remedies import remedy as remedy
from simlog.struct._trace import MAX_DEPTH as MAX_DEPTH
from simlog.struct._trace import Trace
from simlog.struct._trace import check_descent as check_descent
from simlog.struct._trace import key_text as key_text
from simlog.struct._trace import plain_key as plain_key
from simlog.struct._trace import reaches_back as reaches_back
from simlog.struct._trace import where as where
from simlog.struct._walk import ALL_ITEMS, CONSTANTS, VARIABLES, unsafe
from simlog.struct._walk import ItemCondition as ItemCondition
from simlog.struct._walk import Walk as Walk
from simlog.struct._walk import rebuild as rebuild

# The names that are imported `as` themselves are for simlog's other packages, and are not public.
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
