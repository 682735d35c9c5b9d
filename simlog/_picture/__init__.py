"""Values to colours. Nothing here draws or knows of files, so every renderer shares it."""

from simlog._picture._planes import Plane as Plane
from simlog._picture._planes import planes as planes
from simlog._picture._planes import shrunk as shrunk
from simlog._picture._scale import NAN_COLOUR as NAN_COLOUR
from simlog._picture._scale import SEQUENTIAL as SEQUENTIAL
from simlog._picture._scale import Scale as Scale
from simlog._picture._scale import SteadyRange as SteadyRange
from simlog._picture._scale import finite_range as finite_range
from simlog._picture._scale import fixed_scale as fixed_scale
from simlog._picture._scale import palette as palette
from simlog._picture._scale import scale_for as scale_for
