"""Units of values and of time: whether two are the same, and how to get from one to the other."""

from simlog._model._units._conversion import Conversion, unit_conversion
from simlog._model._units._time import TimeUnits, checked_time_units
