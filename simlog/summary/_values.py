"""Scalars, text, points and hyperparameters as summary values."""

import json
import math
import re
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import as_float, as_numbers, as_reals, is_numeric
from simlog.arrays import to_numpy
from simlog.errors import InputError, InputTypeError
from simlog.proto.summary_pb2 import HParamsPluginData, MeshPluginData
from simlog.struct import MAX_DEPTH
from simlog.summary import _kinds as kinds
from simlog.summary._input import as_text
from simlog.summary._kinds import Value, Warn, new_value
from simlog.summary._media import as_bytes
from simlog.summary._tensors import to_tensor

FLOAT32_MAX = float(np.finfo(np.float32).max)

# Without this the dashboard draws points so small that they are hard to find.
_POINT_STYLE = {"camera": {"cls": "PerspectiveCamera", "fov": 40}}
_POINT_COLOUR = (33, 102, 172)

_AS_TEXT = " (as text)"
_PLAIN_WORDS = re.compile(r"([^\W_]+([ /:=._-]|, )?)*+")  # Markdown shows them as they are.
# A field that the text dashboard's message does not have, and passes over: number 100, true.
_VERBATIM = b"\xa0\x06\x01"


def as_number(tag: str, value: Any) -> float | complex:
    if isinstance(value, np.float32):
        return float(value)
    if isinstance(value, int):  # Beyond float64 it stays finite, so that the overflow is reported.
        return float(max(-sys.float_info.max, min(value, sys.float_info.max)))
    array = as_numbers(value, f"the scalar {tag!r}")
    if array.size != 1:
        raise InputError(
            f"The scalar {tag!r} must be one number, but has the shape {array.shape}. "
            "Reduce it, or log it as a histogram or a field."
        )
    return complex(array.item()) if array.dtype.kind == "c" else as_float(array.item())


def scalar(tag: str, value: Any, warn: Warn) -> list[Value]:
    number = as_number(tag, value)
    if isinstance(number, complex):
        return scalar(f"{tag}/real", number.real, warn) + scalar(f"{tag}/imag", number.imag, warn)
    if FLOAT32_MAX < abs(number) < math.inf:
        warn(tag, "is too large for TensorBoard's float32 scalars, and is logged as infinity")
        number = math.copysign(math.inf, number)
    # TensorBoard's default loader drops float64 scalars without a word.
    return [Value(tag=tag, simple_value=number)]


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def _printed(value: Any) -> str:
    try:
        return str(value)
    except RecursionError:
        raise InputError(f"A {type(value).__name__} is nested too deep to be shown.") from None


def text(tag: str, content: Any, literal: bool = False) -> list[Value]:
    content = bytes(content) if isinstance(content, bytearray | memoryview) else content
    plain = isinstance(content, str | bytes | list | tuple)
    cells = np.array(content, dtype=object) if plain else to_numpy(content)
    if cells.ndim > 2:
        raise InputError(
            f"The text {tag!r} has the shape {cells.shape}, but a table has at most two axes."
        )
    encoded = np.empty(cells.shape, dtype=object)
    for index in np.ndindex(cells.shape):
        cell = cells[index]
        if isinstance(cell, list | tuple | np.ndarray) and np.ndim(cell):
            raise InputError(f"The rows of the text {tag!r} differ in length. Pad them with ''.")
        markdown = as_text(cell if isinstance(cell, str | bytes) else _printed(cell))
        encoded[index] = (_fenced(markdown) if literal else markdown).encode()
    value = new_value(tag, kinds.TEXT)
    value.tensor.CopyFrom(to_tensor(encoded))
    return [value]


def verbatim(tag: str, content: Any) -> list[Value]:
    """Text that was not written as Markdown. `texts_in` gives it back without its fences."""
    (value,) = text(tag, content)
    cells = [cell.decode() for cell in value.tensor.string_val]
    if not all(map(_PLAIN_WORDS.fullmatch, cells)):
        value.tensor.string_val[:] = [_fenced(cell).encode() for cell in cells]
        value.metadata.plugin_data.content = _VERBATIM
    return [value]


def texts_in(value: Value, cells: Any) -> Any:
    """The bytes or nested lists of them in a text summary, as they were given to its writer."""
    if isinstance(cells, list):
        return [texts_in(value, cell) for cell in cells]
    if value.metadata.plugin_data.content == _VERBATIM:
        cells = cells.partition(b"\n")[2].rpartition(b"\n")[0]
    return as_text(cells)


def _point_colours(tag: str, colors: Any, count: int, warn: Warn) -> NDArray[Any]:
    array = as_reals(_POINT_COLOUR if colors is None else colors, f"the colours of {tag!r}")
    if array.shape not in ((3,), (count, 3)):
        raise InputError(
            f"The colours of {tag!r} must have the shape (3,) or ({count}, 3), not {array.shape}."
        )
    return np.broadcast_to(as_bytes(tag, array, warn), (count, 3))


def points(tag: str, positions: Any, warn: Warn, colors: Any = None) -> list[Value]:
    array = as_reals(positions, f"the points {tag!r}")
    array = array.reshape(0, 3) if array.shape == (0,) else array
    if array.ndim != 2 or array.shape[1] not in (2, 3):
        raise InputError(
            f"The points {tag!r} must have the shape (N, 2) or (N, 3), not {array.shape}."
        )
    colours = _point_colours(tag, colors, len(array), warn)
    vertices = np.zeros((len(array), 3), np.float32)
    with np.errstate(over="ignore"):
        vertices[:, : array.shape[1]] = array
    finite = np.isfinite(vertices).all(axis=1)
    if not finite.all():  # One such point would leave the dashboard's camera nowhere.
        warn(tag, "has points that are not finite, which are left out")
        vertices, colours = vertices[finite], colours[finite]
    extent = float(np.ptp(vertices.astype(float), axis=0).max()) if len(vertices) else 0.0
    style = {**_POINT_STYLE, "material": {"cls": "PointsMaterial", "size": extent / 40 or 0.02}}
    values = []
    parts = {MeshPluginData.VERTEX: vertices, MeshPluginData.COLOR: colours}
    for part, data in parts.items():
        about = MeshPluginData(
            name=tag,
            content_type=part,
            json_config=json.dumps(style),
            shape=(1, *data.shape),
            components=sum(1 << each for each in parts),
        )
        name = f"{tag}_{MeshPluginData.ContentType.Name(part)}"
        values.append(new_value(name, kinds.POINTS, about.SerializeToString()))
        values[-1].tensor.CopyFrom(to_tensor(data[None]))
    return values


def _plain(value: Any, depth: int = 0) -> Any:
    """What JSON should hold in place of an object that it does not know."""
    if depth > MAX_DEPTH:
        raise InputError(
            f"The hyperparameters are nested more than {MAX_DEPTH} deep, or hold themselves."
        )
    if isinstance(value, Mapping):
        return {str(key): _plain(child, depth + 1) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(child, depth + 1) for child in value]
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, str | bytes):
        return as_text(value)
    array = to_numpy(value)
    if is_numeric(array.dtype):
        array = as_numbers(array, "a hyperparameter")
    return _plain(array.tolist()) if array.dtype.kind in "biufUS" else as_text(_printed(value))


def _columns(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _columns(value, f"{prefix}{key}.")
        else:
            yield as_text(f"{prefix}{key}"), value


def hparams_summary(values: Any) -> list[Value]:
    if not isinstance(values, Mapping):
        raise InputTypeError(f"hparams takes a dict of values, not {type(values).__name__}.")
    about = HParamsPluginData()
    session = about.session_start_info
    session.start_time_secs = time.time()
    named: dict[str, Any] = {}
    for name, value in _columns(_plain(values)):
        if name in named:
            raise InputError(f"Two hyperparameters have the name {name!r}. Rename one.")
        named[name] = value
        # The dashboard takes only bools, strings and finite doubles. It cannot sort a column in
        # which other runs have numbers and this one has text, but it can one that has gaps.
        if isinstance(value, bool):
            session.hparams[name].bool_value = value
        elif isinstance(value, int | float) and math.inf > abs(as_float(value)) == abs(value):
            session.hparams[name].number_value = value
        elif isinstance(value, int | float):
            session.hparams[name + _AS_TEXT].string_value = json.dumps(value)
        elif value is not None:
            shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            session.hparams[name].string_value = as_text(shown)
    summary = new_value(kinds.HPARAMS_TAG, kinds.HPARAMS, about.SerializeToString())
    # The dashboard needs a tensor here and ignores what it holds, so it lists the gaps.
    gaps = [json.dumps([n, one]).encode() for n, one in named.items() if n not in session.hparams]
    summary.tensor.CopyFrom(to_tensor(np.array(gaps, object) if gaps else np.empty(0, np.float32)))
    return [summary]


def hparams_in(summary: Value) -> dict[str, bool | float | str]:
    """The settings in a summary, by name, whoever wrote it."""
    about = HParamsPluginData.FromString(summary.metadata.plugin_data.content)
    settings = {
        name: getattr(value, value.WhichOneof("kind") or "string_value")
        for name, value in about.session_start_info.hparams.items()
    }
    for name, value in map(json.loads, summary.tensor.string_val):
        settings.pop(name + _AS_TEXT, None)
        settings[name] = json.dumps(value)
    return dict(sorted(settings.items()))
