"""Other programs' files and arrays, read where they lie."""

from simlog._foreign._attributes import ADDED, GUESSED, JSON_KEYS, ORIGINAL
from simlog._foreign._finding import is_remote_file
from simlog._foreign._member import Member
from simlog._foreign._opening import LAYOUTS, Opener, scenes_at
from simlog._foreign._source import ForeignSource
from simlog._foreign._well import SPLITS
