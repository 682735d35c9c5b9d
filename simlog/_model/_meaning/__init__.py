"""What a leaf means. JSON is parsed into an `Annotation`, which with a shape is a `Description`."""

from simlog._model._meaning._alignment import Alignment, align, displacement
from simlog._model._meaning._annotation import (
    Annotation,
    Mask,
    Missing,
    adapter_words,
    parse_annotation,
    words_on_parts,
)
from simlog._model._meaning._boundaries import sides_of
from simlog._model._meaning._components import (
    Components,
    Entry,
    split_components,
)
from simlog._model._meaning._description import (
    Axis,
    Description,
    SplitVector,
    grid_coordinates,
)
from simlog._model._meaning._interpreter import Interpreter
from simlog._model._meaning._mesh import (
    CELL_TYPES,
    Mesh,
    MeshArrays,
    centering_on,
    mesh_arrays,
    mesh_axes,
)
from simlog._model._meaning._names import (
    XYZ,
    Dims,
    Interval,
    axis_names,
    direction_named,
    names_components,
    names_positions,
    names_vector,
    runs_downward,
    split_dims,
)
from simlog._model._meaning._roles import interpret
from simlog._model._meaning._run_annotations import Declared, RunAnnotations, annotations_in
from simlog._model._meaning._sharing import across_date_line, shared_axes, spread_over
