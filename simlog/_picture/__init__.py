"""Values to colours. Nothing here draws or knows of files, so every renderer shares it."""

from simlog._picture._planes import Plane, planes, shrunk
from simlog._picture._scale import (
    NAN_COLOUR,
    SEQUENTIAL,
    Scale,
    SteadyRange,
    finite_range,
    fixed_scale,
    palette,
    scale_for,
)
