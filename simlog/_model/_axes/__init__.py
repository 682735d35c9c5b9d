"""What a leaf's axes mean: space, components, particles or a mesh. `axes_of` gives the answer.

Annotations say it, or else the leaf's library does. Without either there is one guess: the shape
(n, 2) or (n, 3) holds the positions of particles, and any other is [z,] [y,] x, followed by up to
three components in the order x, y, z. `_exceptions` has the places that keep another rule.
"""

from simlog._model._axes._exceptions import (
    changing_axes,
    export_component_order,
    export_guessed_names,
    export_holds_batch,
    export_is_positions,
    export_names_positions,
    export_particle_axis,
    export_space,
    statistics_components,
)
from simlog._model._axes._meaning import Axes, axes_of, coordinates_by_dim, grid_coordinates
from simlog._model._axes._mesh import (
    mesh_arrays,
    mesh_axes,
    mesh_of,
)
from simlog._model._axes._names import (
    XYZ,
    Dims,
    Interval,
    axis_names,
    bounds_by_dim,
    component_axes,
    guessed_names,
    is_grid,
    is_positions,
    names_positions,
    runs_downward,
    spatial_axes,
    split_dims,
)
