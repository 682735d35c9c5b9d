"""From a leaf to a picture, for `render`, the viewer and the summaries, which only draw.

| Step | Module | Result |
|---|---|---|
| Choose | `_merit`, `_thinning` | The leaves and the frames that are worth showing |
| Select | `_cells`, `_choosing` | One frame's cells, and the kind of picture that suits them |
| Slice and reduce | `_field` | A number for each cell of a part of it |
| View | `_grids`, `_projection`, `_meshes`, `_particles`, `_cuts` | An image or a curve |
| Scale | `_ranges`, `_labels`, `_scale` | Colours |
"""

from simlog._picture._cells import Cells, DifferenceCells, LinedUpCells, StoredCells, conversion
from simlog._picture._choosing import (
    PictureKind,
    arrow_directions,
    drawn_axes,
    entry_labels,
    holds_positions,
    is_bare,
    largest,
    picture_kind,
)
from simlog._picture._cuts import CutLine, cut_view
from simlog._picture._facets import Facets, corner_values, oblique, outer_faces, section, surface
from simlog._picture._field import Field, edges_around, first_fault
from simlog._picture._grids import (
    CurvedPlaneView,
    PlaneView,
    focus,
    grid_view,
    grid_views,
    history_image,
    position_text,
    ruler_of,
)
from simlog._picture._labels import holds_labels
from simlog._picture._merit import merit, wholes
from simlog._picture._meshes import MeshField, MeshSeries, MeshView
from simlog._picture._missing import as_gaps, faults, present
from simlog._picture._particles import (
    ParticleView,
    colours_of,
    domain_of,
    particle_rulers,
    particle_views,
    positions_of,
    steady_crowd,
)
from simlog._picture._places import Coordinate, NoSuchPlace, Place, cell_at, place_of
from simlog._picture._projection import Projection
from simlog._picture._ranges import ValueRange, crowd, healthy_range, sample_with_extremes
from simlog._picture._raster import in_pixels, keep_extremes, raster
from simlog._picture._scale import (
    DIVERGING,
    LABELS,
    MISSING_COLOUR,
    NAN_COLOUR,
    SEQUENTIAL,
    Scale,
    SteadyRange,
    finite_range,
    fixed_scale,
    palette,
    scale_for,
)
from simlog._picture._shrinking import pixel_starts, shrunk
from simlog._picture._thinning import (
    frame_ranges,
    notable_frames,
    notable_of_each,
    notable_points,
    stretch_length,
    stretch_starts,
)
from simlog._picture._views import (
    FARTHEST,
    CurveView,
    FieldView,
    Image,
    Ruler,
    Window,
    inside,
    padded,
    placeable,
    visible,
)
from simlog._picture._wording import date_ticks, number_text, time_text
