from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Manifest(_message.Message):
    __slots__ = ("version", "identity", "format", "compression", "bounds", "annotations", "unlogged", "keyframes", "listed", "listed_as", "parted", "moment", "annotation_pages", "batched", "time_units", "calendar", "earlier_tolerances", "origin")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    COMPRESSION_FIELD_NUMBER: _ClassVar[int]
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    UNLOGGED_FIELD_NUMBER: _ClassVar[int]
    KEYFRAMES_FIELD_NUMBER: _ClassVar[int]
    LISTED_FIELD_NUMBER: _ClassVar[int]
    LISTED_AS_FIELD_NUMBER: _ClassVar[int]
    PARTED_FIELD_NUMBER: _ClassVar[int]
    MOMENT_FIELD_NUMBER: _ClassVar[int]
    ANNOTATION_PAGES_FIELD_NUMBER: _ClassVar[int]
    BATCHED_FIELD_NUMBER: _ClassVar[int]
    TIME_UNITS_FIELD_NUMBER: _ClassVar[int]
    CALENDAR_FIELD_NUMBER: _ClassVar[int]
    EARLIER_TOLERANCES_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    version: int
    identity: int
    format: str
    compression: str
    bounds: _containers.RepeatedCompositeFieldContainer[Bound]
    annotations: str
    unlogged: bool
    keyframes: int
    listed: bool
    listed_as: str
    parted: bool
    moment: Moment
    annotation_pages: int
    batched: bool
    time_units: str
    calendar: str
    earlier_tolerances: _containers.RepeatedCompositeFieldContainer[Tolerance]
    origin: int
    def __init__(self, version: _Optional[int] = ..., identity: _Optional[int] = ..., format: _Optional[str] = ..., compression: _Optional[str] = ..., bounds: _Optional[_Iterable[_Union[Bound, _Mapping]]] = ..., annotations: _Optional[str] = ..., unlogged: bool = ..., keyframes: _Optional[int] = ..., listed: bool = ..., listed_as: _Optional[str] = ..., parted: bool = ..., moment: _Optional[_Union[Moment, _Mapping]] = ..., annotation_pages: _Optional[int] = ..., batched: bool = ..., time_units: _Optional[str] = ..., calendar: _Optional[str] = ..., earlier_tolerances: _Optional[_Iterable[_Union[Tolerance, _Mapping]]] = ..., origin: _Optional[int] = ...) -> None: ...

class Tolerance(_message.Message):
    __slots__ = ("bounds",)
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    bounds: _containers.RepeatedCompositeFieldContainer[Bound]
    def __init__(self, bounds: _Optional[_Iterable[_Union[Bound, _Mapping]]] = ...) -> None: ...

class Moment(_message.Message):
    __slots__ = ("identity", "segment", "offset", "marker", "changes", "last_frame", "event_files", "ranks", "moved", "overwritten", "time", "label", "score", "kept", "is_first", "start", "has_progress")
    class EventFilesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    MARKER_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    LAST_FRAME_FIELD_NUMBER: _ClassVar[int]
    EVENT_FILES_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    MOVED_FIELD_NUMBER: _ClassVar[int]
    OVERWRITTEN_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    IS_FIRST_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    HAS_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    identity: int
    segment: int
    offset: int
    marker: int
    changes: int
    last_frame: int
    event_files: _containers.ScalarMap[str, int]
    ranks: int
    moved: _containers.RepeatedCompositeFieldContainer[Position]
    overwritten: bool
    time: float
    label: str
    score: float
    kept: bool
    is_first: bool
    start: bytes
    has_progress: bool
    def __init__(self, identity: _Optional[int] = ..., segment: _Optional[int] = ..., offset: _Optional[int] = ..., marker: _Optional[int] = ..., changes: _Optional[int] = ..., last_frame: _Optional[int] = ..., event_files: _Optional[_Mapping[str, int]] = ..., ranks: _Optional[int] = ..., moved: _Optional[_Iterable[_Union[Position, _Mapping]]] = ..., overwritten: bool = ..., time: _Optional[float] = ..., label: _Optional[str] = ..., score: _Optional[float] = ..., kept: bool = ..., is_first: bool = ..., start: _Optional[bytes] = ..., has_progress: bool = ...) -> None: ...

class Bound(_message.Message):
    __slots__ = ("name", "value", "relative")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: float
    relative: bool
    def __init__(self, name: _Optional[str] = ..., value: _Optional[float] = ..., relative: bool = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ("marker", "offset", "trail", "start", "structure", "write", "rewind", "usual_shapes", "back_to")
    MARKER_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TRAIL_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    STRUCTURE_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    REWIND_FIELD_NUMBER: _ClassVar[int]
    USUAL_SHAPES_FIELD_NUMBER: _ClassVar[int]
    BACK_TO_FIELD_NUMBER: _ClassVar[int]
    marker: int
    offset: int
    trail: Trail
    start: Start
    structure: bytes
    write: Write
    rewind: int
    usual_shapes: bytes
    back_to: Position
    def __init__(self, marker: _Optional[int] = ..., offset: _Optional[int] = ..., trail: _Optional[_Union[Trail, _Mapping]] = ..., start: _Optional[_Union[Start, _Mapping]] = ..., structure: _Optional[bytes] = ..., write: _Optional[_Union[Write, _Mapping]] = ..., rewind: _Optional[int] = ..., usual_shapes: _Optional[bytes] = ..., back_to: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("version", "previous", "compacted")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    COMPACTED_FIELD_NUMBER: _ClassVar[int]
    version: int
    previous: Position
    compacted: bool
    def __init__(self, version: _Optional[int] = ..., previous: _Optional[_Union[Position, _Mapping]] = ..., compacted: bool = ...) -> None: ...

class Write(_message.Message):
    __slots__ = ("frame", "structure", "time", "shapes", "codecs", "sizes", "file_checksums")
    FRAME_FIELD_NUMBER: _ClassVar[int]
    STRUCTURE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    CODECS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    FILE_CHECKSUMS_FIELD_NUMBER: _ClassVar[int]
    frame: int
    structure: int
    time: float
    shapes: bytes
    codecs: _containers.RepeatedScalarFieldContainer[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    file_checksums: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, frame: _Optional[int] = ..., structure: _Optional[int] = ..., time: _Optional[float] = ..., shapes: _Optional[bytes] = ..., codecs: _Optional[_Iterable[int]] = ..., sizes: _Optional[_Iterable[int]] = ..., file_checksums: _Optional[_Iterable[int]] = ...) -> None: ...

class Shapes(_message.Message):
    __slots__ = ("sizes",)
    SIZES_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class Trail(_message.Message):
    __slots__ = ("changes", "count", "frame", "step", "structure", "revised")
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STRUCTURE_FIELD_NUMBER: _ClassVar[int]
    REVISED_FIELD_NUMBER: _ClassVar[int]
    changes: int
    count: int
    frame: int
    step: int
    structure: int
    revised: int
    def __init__(self, changes: _Optional[int] = ..., count: _Optional[int] = ..., frame: _Optional[int] = ..., step: _Optional[int] = ..., structure: _Optional[int] = ..., revised: _Optional[int] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("segment", "offset", "marker", "trail", "open")
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    MARKER_FIELD_NUMBER: _ClassVar[int]
    TRAIL_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    segment: int
    offset: int
    marker: int
    trail: Trail
    open: bool
    def __init__(self, segment: _Optional[int] = ..., offset: _Optional[int] = ..., marker: _Optional[int] = ..., trail: _Optional[_Union[Trail, _Mapping]] = ..., open: bool = ...) -> None: ...

class Structure(_message.Message):
    __slots__ = ("nodes", "is_addition", "is_appended")
    NODES_FIELD_NUMBER: _ClassVar[int]
    IS_ADDITION_FIELD_NUMBER: _ClassVar[int]
    IS_APPENDED_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[StructureNode]
    is_addition: bool
    is_appended: bool
    def __init__(self, nodes: _Optional[_Iterable[_Union[StructureNode, _Mapping]]] = ..., is_addition: bool = ..., is_appended: bool = ...) -> None: ...

class StructureNode(_message.Message):
    __slots__ = ("kind", "key", "count", "dtype", "about", "shared", "partial", "merges")
    KIND_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ABOUT_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    MERGES_FIELD_NUMBER: _ClassVar[int]
    kind: int
    key: str
    count: int
    dtype: str
    about: str
    shared: bool
    partial: bool
    merges: bool
    def __init__(self, kind: _Optional[int] = ..., key: _Optional[str] = ..., count: _Optional[int] = ..., dtype: _Optional[str] = ..., about: _Optional[str] = ..., shared: bool = ..., partial: bool = ..., merges: bool = ...) -> None: ...

class Index(_message.Message):
    __slots__ = ("position", "structures", "first_frames", "pages", "version", "usual_shapes", "markers", "replaced_since", "replaced")
    class MarkersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    POSITION_FIELD_NUMBER: _ClassVar[int]
    STRUCTURES_FIELD_NUMBER: _ClassVar[int]
    FIRST_FRAMES_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    USUAL_SHAPES_FIELD_NUMBER: _ClassVar[int]
    MARKERS_FIELD_NUMBER: _ClassVar[int]
    REPLACED_SINCE_FIELD_NUMBER: _ClassVar[int]
    REPLACED_FIELD_NUMBER: _ClassVar[int]
    position: Position
    structures: _containers.RepeatedScalarFieldContainer[bytes]
    first_frames: _containers.RepeatedScalarFieldContainer[int]
    pages: _containers.RepeatedScalarFieldContainer[bytes]
    version: int
    usual_shapes: _containers.RepeatedScalarFieldContainer[bytes]
    markers: _containers.ScalarMap[int, int]
    replaced_since: Position
    replaced: bytes
    def __init__(self, position: _Optional[_Union[Position, _Mapping]] = ..., structures: _Optional[_Iterable[bytes]] = ..., first_frames: _Optional[_Iterable[int]] = ..., pages: _Optional[_Iterable[bytes]] = ..., version: _Optional[int] = ..., usual_shapes: _Optional[_Iterable[bytes]] = ..., markers: _Optional[_Mapping[int, int]] = ..., replaced_since: _Optional[_Union[Position, _Mapping]] = ..., replaced: _Optional[bytes] = ...) -> None: ...
