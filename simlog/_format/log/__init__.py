"""The default store, whose leaves lie in the log itself."""

from simlog._format.log._part_writing import PartWriter
from simlog._format.log._parts import parted
from simlog._format.log._store import LogStore
from simlog._format.log._tolerances import Boxes, LossRule, Tolerances
