"""Other programs' files and arrays, read where they lie."""

from simlog._foreign._arrays import Arrays
from simlog._foreign._attributes import JSON_KEYS, ORIGINAL
from simlog._foreign._cutting import Reading
from simlog._foreign._finding import holds_scenes
from simlog._foreign._member import Member
from simlog._foreign._opening import LAYOUTS, find_runs, open_runs, warnings_for
from simlog._foreign._well import SPLITS
