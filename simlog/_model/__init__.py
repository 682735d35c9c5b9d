"""What a run is, apart from where it lies: leaves, their nesting, regions, and `Source`."""

from simlog._model._annotations import bounds_by_dim, checked_annotation
from simlog._model._arguments import frame_number, whole_number
from simlog._model._caches import structure_cache, trim_caches
from simlog._model._capture import Snapshot, capture, snapshot
from simlog._model._dtypes import checked_text, is_extended
from simlog._model._indexing import split_index
from simlog._model._layout import (
    UNNAMED,
    Item,
    Layout,
    Node,
    flat_layout,
    item_key,
    layout_of,
    parse_layout,
    structure_id,
)
from simlog._model._leaves import (
    CONTAINERS,
    NUMERIC,
    Form,
    Kind,
    Shape,
    Stored,
    decode,
    encode,
    is_function,
)
from simlog._model._properties import (
    checked_properties,
    parse_properties,
    properties_bytes,
    to_json,
)
from simlog._model._regions import Picks, Piece, Region, pieces, take
from simlog._model._selection import Selection, covers, leaf_names, require_leaves
from simlog._model._settings import Relative, Tolerance, apply_settings, limit_for, tolerance_of
from simlog._model._source import STATIC, Apart, Delivery, Frames, Source, Wanted, fits
from simlog._model._stacking import join
from simlog._model._survey import Leaf, Survey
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

__all__ = [
    "CONTAINERS",
    "NUMERIC",
    "STATIC",
    "UNNAMED",
    "Apart",
    "Delivery",
    "Form",
    "Frames",
    "Item",
    "Kind",
    "Layout",
    "Leaf",
    "Node",
    "Picks",
    "Piece",
    "Region",
    "Relative",
    "Selection",
    "Shape",
    "Snapshot",
    "Source",
    "Stored",
    "Survey",
    "Tolerance",
    "View",
    "Wanted",
    "apply_settings",
    "bounds_by_dim",
    "build",
    "capture",
    "checked_annotation",
    "checked_properties",
    "checked_text",
    "counted",
    "covers",
    "decode",
    "encode",
    "fits",
    "flat_layout",
    "frame_number",
    "is_extended",
    "is_function",
    "item_key",
    "join",
    "layout_of",
    "leaf_names",
    "limit_for",
    "parse_layout",
    "parse_properties",
    "pieces",
    "printable",
    "properties_bytes",
    "require_leaves",
    "shortened",
    "size_text",
    "snapshot",
    "split_index",
    "spread",
    "structure_cache",
    "structure_id",
    "take",
    "to_json",
    "tolerance_of",
    "tolerance_text",
    "trim_caches",
    "type_name",
    "value_text",
    "view_of",
    "whole_number",
]
