"""Values to colours. Nothing here draws or knows of files, so every renderer shares it."""

from simlog._picture._meshes import (
    Facets,
    corner_values,
    mesh_focus,
    oblique,
    outer_faces,
    section,
    surface,
)
from simlog._picture._planes import Plane, channel_fields, drawn_names, focus, planes
from simlog._picture._ranges import Ranges, crowd, healthy_range
from simlog._picture._raster import Raster, in_pixels, keep_extremes, raster
from simlog._picture._scale import (
    DIVERGING,
    NAN_COLOUR,
    SEQUENTIAL,
    Scale,
    SteadyRange,
    finite_range,
    fixed_scale,
    palette,
    scale_for,
)
from simlog._picture._shrinking import fitted, pixel_extremes, pixel_starts, standing_out
