"""pandas' tables, series, indexes and times. A table is stored as its columns, by their labels."""

import contextlib
import datetime
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from simlog.arrays import Encoded, content_of, free_key
from simlog.errors import InputTypeError, warn
from simlog.struct import plain_key

_NULLABLE = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_SCALARS = (pd.Timestamp, pd.Timedelta, pd.Period, type(pd.NaT))


def handles(cls: type) -> bool:
    return issubclass(cls, (pd.DataFrame, pd.Series, pd.Index, ExtensionArray, *_SCALARS))


def examples() -> list[Any]:
    return [pd.Timestamp(0), pd.Timedelta(0), pd.Period("2000"), pd.NaT]


def encode(value: Any) -> Encoded:
    if isinstance(value, _SCALARS):
        content, about = _values(pd.Series([value]))
        return Encoded(content[0], about)
    if isinstance(value, pd.Index):
        return Encoded({"values": _index(value, "index")})
    if isinstance(value, ExtensionArray):
        return Encoded({"values": _values(value, pandas="column")})
    if isinstance(value, pd.Series):
        parts = {"values": _values(value, pandas="column")}
        others = {} if value.name is None else {"name": Encoded(value.name, {"pandas": "name"})}
    else:
        parts = {}
        for label, column in value.items():
            text = ".".join(map(str, label)) if isinstance(label, tuple) else str(label)
            parts[free_key(text, parts)] = _values(column, pandas="column")
        is_usual = value.columns.identical(pd.Index(list(parts)))
        others = {} if is_usual else {"columns": _index(value.columns, "columns")}
    if not (parts and value.index.identical(pd.RangeIndex(len(value)))):
        others["index"] = _index(value.index, "index")
    if value.attrs:
        others["attrs"] = Encoded(value.attrs, {"pandas": "attrs"})
    for key, part in others.items():
        parts[free_key(key, parts)] = part
    return Encoded(parts)


def shown(value: Any) -> Encoded:
    if isinstance(value, pd.DataFrame):
        return Encoded({str(label): shown(one) for label, one in value.items()})
    if isinstance(value, _SCALARS):
        return Encoded(value)
    is_nullable = isinstance(getattr(value, "array", value), _NULLABLE)
    return Encoded(
        value.to_numpy(np.float64, na_value=np.nan) if is_nullable else np.asarray(value)
    )


def _index(index: Any, role: str) -> Encoded:
    about: dict[str, Any] = {"pandas": role, "names": list(map(plain_key, index.names))}
    if isinstance(index, pd.MultiIndex):
        levels = [_values(index.get_level_values(n)) for n in range(index.nlevels)]
        return Encoded(dict(enumerate(levels)), about | {"dtype": "levels"})
    if isinstance(index, pd.RangeIndex):
        about["step"] = index.step
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        if _reads_back(index.freq, index.freqstr, pd.tseries.frequencies.to_offset):
            about["freq"] = index.freqstr
        else:
            warn(f"A pandas index keeps its values, but not its frequency {index.freq!r}.")
    return _values(index, **about)


def _reads_back(value: Any, text: str, parse: Any) -> bool:
    """pandas' text for a time zone or a frequency does not always say all of it."""
    with contextlib.suppress(TypeError, ValueError):
        return bool(parse(text) == value)
    return False


def _zoned(dtype: Any) -> str:
    if isinstance(dtype.tz, datetime.timezone):  # Its name may be that of a zone, such as "CET".
        dtype = pd.DatetimeTZDtype(dtype.unit, datetime.timezone(dtype.tz.utcoffset(None)))
    if not _reads_back(str(dtype), str(dtype), lambda text: str(pd.api.types.pandas_dtype(text))):
        raise InputTypeError(
            f"its time zone {dtype.tz!r} has no name that pandas knows. Give it one of zoneinfo, "
            "as with tz_convert('Europe/Berlin')"
        )
    return str(dtype)


def _values(values: Any, **about: Any) -> Encoded:
    """Those of one column or one level of an index."""
    array = getattr(values, "array", values)
    dtype = array.dtype.numpy_dtype if type(array) is pd.arrays.NumpyExtensionArray else array.dtype
    about["dtype"] = str(dtype)
    if isinstance(dtype, pd.CategoricalDtype):
        parts = {"codes": array.codes, "categories": _values(array.categories)}
        return Encoded(parts, about | {"ordered": bool(array.ordered)})
    if isinstance(dtype, pd.IntervalDtype):
        ends = {"left": _values(array.left), "right": _values(array.right)}
        return Encoded(ends, about | {"closed": array.closed})
    if isinstance(dtype, pd.PeriodDtype):
        return Encoded(array.asi8, about)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Encoded(array.tz_convert(None).to_numpy(), about | {"dtype": _zoned(dtype)})
    if isinstance(array, _NULLABLE):
        data = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return Encoded({"data": data, "mask": array.isna()}, about)
    if isinstance(dtype, pd.StringDtype):
        data, mask = _strings(array.to_numpy(object, na_value="").tolist()), array.isna()
        return Encoded({"data": data, "mask": mask} if mask.any() else data, about)
    if not isinstance(dtype, np.dtype):
        raise InputTypeError(
            f"it has values of the dtype {dtype}. Convert them with astype, to one of NumPy's "
            "dtypes or of pandas' nullable ones"
        )
    if not dtype.hasobject:
        return Encoded(np.asarray(array), about)
    items = list(array)
    return Encoded(_strings(items) if set(map(type, items)) <= {str} else items, about)


def _strings(items: list[str]) -> Any:
    try:
        return np.array(items, np.dtypes.StringDType())
    except UnicodeEncodeError:  # NumPy takes no lone surrogates.
        return items


def decode(template: Any, stored: Encoded) -> Any:
    if isinstance(template, _SCALARS):
        value = _column(stored._replace(content=np.array([stored.content]))).iloc[0]
        if type(value) is not type(template) and pd.NaT not in (value, template):
            raise ValueError(f"it is a {type(value).__name__}")
        return value
    if not isinstance(stored.content, dict):
        raise ValueError("it is a single leaf")
    roles = {
        key: one.about.get("pandas")
        for key, one in stored.content.items()
        if isinstance(one, Encoded)
    }
    parts = {role: stored.content[key] for key, role in roles.items()}
    if isinstance(template, pd.Index):
        return _decoded_index(parts["index"])
    columns = {key: _column(stored.content[key]) for key in roles if roles[key] == "column"}
    if isinstance(template, pd.DataFrame):
        if not (columns or "index" in parts):
            raise ValueError("it has no columns")
        result = (
            pd.DataFrame(columns) if columns else pd.DataFrame(index=_decoded_index(parts["index"]))
        )
        if "columns" in parts:
            result.columns = _decoded_index(parts["columns"])
    elif list(columns) != ["values"]:
        raise ValueError(f"it has the columns {list(columns)}")
    elif isinstance(template, ExtensionArray):
        return columns["values"].array
    else:
        result = columns["values"]
        result.name = parts["name"].content if "name" in parts else None
    if "index" in parts:
        result.index = _decoded_index(parts["index"])
    if type(result) is not type(template):
        result = type(template)(result)
    result.attrs = content_of(parts["attrs"]) if "attrs" in parts else {}
    return result


def _decoded_index(stored: Encoded) -> Any:
    about = stored.about
    names = [tuple(name) if isinstance(name, list) else name for name in about["names"]]
    if about["dtype"] == "levels":
        return pd.MultiIndex.from_arrays(list(map(_column, stored.content.values())), names=names)
    if "step" in about:
        start = int(stored.content[0]) if len(stored.content) else 0
        stop = start + about["step"] * len(stored.content)
        return pd.RangeIndex(start, stop, about["step"], name=names[0])
    column = _column(stored)
    index = pd.Index(column, dtype=column.dtype, name=names[0], tupleize_cols=False)
    return type(index)(index, freq=about["freq"], name=names[0]) if "freq" in about else index


def _column(stored: Encoded) -> Any:
    """A Series, since a table would guess the dtype of an array of objects."""
    content, about = stored
    if "ordered" in about:
        categories = pd.Index(column := _column(content["categories"]), dtype=column.dtype)
        return pd.Series(pd.Categorical.from_codes(content["codes"], categories, about["ordered"]))
    if "closed" in about:
        ends = _column(content["left"]), _column(content["right"])
        return pd.Series(pd.arrays.IntervalArray.from_arrays(*ends, about["closed"]))
    dtype = pd.api.types.pandas_dtype(about["dtype"])
    if isinstance(dtype, pd.PeriodDtype):
        return pd.Series(pd.PeriodIndex.from_ordinals(content, freq=dtype.freq))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.Series(content).dt.tz_localize("UTC").dt.tz_convert(dtype.tz)
    data = content["data"] if isinstance(content, dict) else content
    if isinstance(data, list) or data.dtype.kind == "T":
        data = np.fromiter(data, object, len(data))
    elif isinstance(content, dict):  # A constructor would take NaN for a missing value.
        return pd.Series(dtype.construct_array_type()(data, content["mask"]))
    column = pd.Series(data, dtype=dtype)
    return column.mask(content["mask"]) if isinstance(content, dict) else column
