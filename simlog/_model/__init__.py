"""What a run is, apart from where it lies: leaves, their axes, regions, and `Source`."""

from simlog._model._caches import structure_cache
from simlog._model._capture import Snapshot, capture, snapshot
from simlog._model._checking_annotations import checked_annotation
from simlog._model._dtypes import checked_text, is_extended
from simlog._model._extremes import extremes, extremes_of_rows, ordinary
from simlog._model._inventory import Leaf, few_frames
from simlog._model._layout import (
    UNNAMED,
    Item,
    Layout,
    Node,
    as_addition,
    flat_layout,
    item_key,
    layout_of,
    parse_layout,
    structure_id,
)
from simlog._model._leaves import (
    CONTAINERS,
    NUMERIC,
    Extremes,
    Form,
    Kind,
    Shape,
    Stored,
    decode,
    digest,
    encode,
    is_function,
)
from simlog._model._meaning import (
    CELL_TYPES,
    XYZ,
    Alignment,
    Annotation,
    Axis,
    Components,
    Declared,
    Description,
    Dims,
    Entry,
    Interval,
    Mask,
    Mesh,
    MeshArrays,
    RunAnnotations,
    adapter_words,
    align,
    annotations_in,
    axis_names,
    centering_on,
    direction_named,
    displacement,
    grid_coordinates,
    interpret,
    names_components,
    names_positions,
    names_vector,
    parse_annotation,
    runs_downward,
    shared_axes,
    sides_of,
    split_components,
    split_dims,
    spread_over,
    words_on_parts,
)
from simlog._model._numbers import (
    as_float,
    as_numbers,
    as_reals,
    frame_number,
    is_numeric,
    whole_number,
)
from simlog._model._overlay import Overlay, overlay_of, static_and_not
from simlog._model._properties import (
    checked_properties,
    parse_properties,
    properties_bytes,
    properties_of_each,
    to_json,
)
from simlog._model._regions import Picks, Piece, Region, pieces, slab, slabs, split_basic, take
from simlog._model._selection import Selection, bounded_range, covers, leaf_names, require_leaves
from simlog._model._settings import (
    EXACT,
    Coding,
    Limit,
    Loss,
    Relative,
    Tolerance,
    apply_settings,
    coding_of,
    limit_for,
    set_tolerance,
    tolerance_of,
    tolerances_so_far,
)
from simlog._model._source import STATIC, Apart, Delivery, Frames, Shown, Source, Wanted, fits
from simlog._model._stacking import exact_dtype, join, join_across
from simlog._model._survey import Survey
from simlog._model._units import (
    Conversion,
    TimeUnits,
    checked_time_units,
    unit_conversion,
)
from simlog._model._unstorable import leaf_name
from simlog._model._view import View, build, view_of
from simlog._model._wording import (
    counted,
    printable,
    shortened,
    size_text,
    spread,
    tolerance_text,
    type_name,
    value_text,
)
