"""The default store, whose leaves lie in the log itself."""

from simlog._store.log._part_writing import PartWriter
from simlog._store.log._parts import Placed, parted
from simlog._store.log._store import LogStore
from simlog._store.log._tolerances import Boxes, LossRule, Tolerances
