"""xarray's arrays, datasets and trees: a leaf for each variable and coordinate, as in netCDF."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from simlog.arrays import Encoded, _units, content_of, free_key, like, units_of
from simlog.errors import InputTypeError

_MOST_UNEVEN = 4096  # coordinates in a description, which each write makes anew
_MOST_CHANNELS = 16


def handles(cls: type) -> bool:
    return issubclass(cls, (xr.Dataset, xr.DataArray, xr.Variable, xr.DataTree))


def encode(value: Any) -> Encoded:
    if isinstance(value, xr.DataTree):
        role = {"xarray": {"is": "child"}}
        children = {
            name: Encoded(encode(one).content, role) for name, one in value.children.items()
        }
        return Encoded(encode(value.to_dataset(inherit=False)).content | children)
    coords = getattr(value, "coords", {})
    if any(value.xindexes.is_multi(name) for name in getattr(value, "xindexes", ())):
        raise InputTypeError("it has a MultiIndex. Store its reset_index(), which keeps the levels")
    places, labels = _places_and_labels(value)
    is_dataset = isinstance(value, xr.Dataset)
    data = value.data_vars if is_dataset else {free_key("values", coords): value}
    parts = {name: _variable(one, "data", places, labels) for name, one in data.items()}
    for name, one in coords.items():
        parts[name] = array, about = _variable(one, "coordinate", places, labels)
        if one.ndim == 1 and (name in places) != (name in value.xindexes):
            about["xarray"]["indexed"] = name not in places
        # By this, an export sees that an axis is the same in all frames. Time never is.
        is_time = name in ("t", "time") or array.dtype.kind in "mMO"
        if name in places and array.size > 1 and not is_time:
            about["xarray"]["checksum"] = zlib.crc32(array.tobytes())
    # Numbers may change from frame to frame, so they are leaves. Text is in the descriptions.
    attrs = {
        name: found for name, one in {**data, **coords}.items() if (found := _numbers(one.attrs))
    }
    if attrs:
        parts[free_key("variable_attrs", parts)] = Encoded(
            attrs, {"xarray": {"is": "variable_attrs"}}
        )
    if is_dataset and value.attrs:
        parts[free_key("attrs", parts)] = Encoded(value.attrs, {"xarray": {"is": "attrs"}})
    if is_dataset:
        return Encoded(parts)
    main = parts[next(iter(data))]
    main.about["xarray"]["name"] = getattr(value, "name", None)
    annotations = {key: main.about[key] for key in ("dims", "units", "bounds") if key in main.about}
    return main if len(parts) == 1 else Encoded(parts, annotations)


def shown(value: Any) -> Encoded:
    if isinstance(value, xr.Dataset | xr.DataTree):
        return Encoded({str(name): shown(one) for name, one in value.data_vars.items()})
    return _variable(value, "data", *_places_and_labels(value))


def _places_and_labels(value: Any) -> tuple[dict[Any, Any], dict[Any, list[str]]]:
    """`_places` of every axis that has a coordinate, and `_labels` of those that have any."""
    axes = {name: one for name, one in getattr(value, "coords", {}).items() if one.dims == (name,)}
    labels = {name: names for name, one in axes.items() if (names := _labels(one))}
    return {name: _places(one) for name, one in axes.items()}, labels


def _numbers(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: one for key, one in attrs.items() if not type(key) is type(one) is str}


def _fill_values(attrs: Mapping[Any, Any]) -> list[float]:
    """Those that CF's attributes name, if the file was opened without decoding them."""
    given = [np.ravel(attrs[key]) for key in ("_FillValue", "missing_value") if key in attrs]
    numbers = [fills for fills in given if fills.dtype.kind in "iuf"]
    return [one for fills in numbers for one in fills[np.isfinite(fills)].tolist()]


def _places(coordinate: Any) -> dict[str, list[float]]:
    """The bounds of even cells that have these centres, or else the centres, if in order."""
    if coordinate.dtype.kind not in "iuf" or coordinate.size < 2 or units_of(coordinate.data):
        return {}
    centres = coordinate.to_numpy().astype(np.float64)
    if not np.isfinite(centres).all() or abs(np.sign(np.diff(centres)).sum()) < len(centres) - 1:
        return {}
    step = (centres[-1] - centres[0]) / (len(centres) - 1)
    even = centres[0] + step * np.arange(len(centres))
    if np.abs(centres - even).max() <= 1e-3 * abs(step):
        return {"bounds": [float(centres[0] - step / 2), float(centres[-1] + step / 2)]}
    return {"coordinates": centres.tolist()} if len(centres) <= _MOST_UNEVEN else {}


def _labels(coordinate: Any) -> list[str]:
    """The names of a few entries, such as a vector's directions or some species."""
    is_few = coordinate.dtype.kind in "UOT" and 1 < coordinate.size <= _MOST_CHANNELS
    names = coordinate.to_numpy().tolist() if is_few else []
    is_text = all(type(one) is str and one for one in names)
    return names if is_text and len(set(names)) == len(names) else []


def _variable(
    variable: Any, role: str, places: Mapping[Any, Any], labels: Mapping[Any, list[str]]
) -> Encoded:
    numbers = _numbers(variable.attrs)
    texts = {key: one for key, one in variable.attrs.items() if key not in numbers}
    own: dict[str, Any] = {"is": role, "attrs": texts}
    about: dict[str, Any] = {"dims": list(variable.dims), "xarray": own}
    if units_of(variable.data) is not None:
        quantity = _units.encode(variable.data)
        array, about = np.asarray(quantity.content), {**about, **quantity.about}
    else:
        array = variable.to_numpy()
        about |= {"units": texts["units"]} if "units" in texts else {}
    if array.dtype.kind in "iuf" and (fills := _fill_values(numbers)):
        about["fill_value"] = fills
    for dim in variable.dims:
        for key, values in places.get(dim, {}).items():
            about.setdefault(key, {})[dim] = values
        if dim in labels:
            about.setdefault("labels", {})[dim] = labels[dim]
            # `components` finds its axis by the length. A vector's directions do without it.
            if array.shape.count(len(labels[dim])) == 1 and (
                dim != "vector" or "components" not in own
            ):
                own["components"] = dim
    if array.dtype.hasobject and all(type(one) is str for one in array.flat):
        array, own["objects"] = array.astype(str), True
    if not isinstance(variable.dtype, np.dtype) and "objects" not in own:
        raise InputTypeError(f"it has pandas' dtype {variable.dtype}. Store its to_dataframe()")
    return Encoded(array, about)


def decode(template: Any, stored: Encoded) -> Any:
    parts = stored.content if isinstance(stored.content, dict) else {"values": stored}
    by_role: dict[str, dict[Any, Any]] = {"data": {}, "coordinate": {}}
    for name, part in parts.items():
        if isinstance(part, Encoded) and "xarray" in part.about:
            by_role.setdefault(part.about["xarray"]["is"], {})[name] = part
    if isinstance(template, xr.DataTree):
        children = {name: decode(template, one) for name, one in by_role.get("child", {}).items()}
        own = {name: one for name, one in parts.items() if name not in children}
        return xr.DataTree(decode(xr.Dataset(), Encoded(own)), children, template.name)
    numbers: Any
    attrs: Any
    numbers, attrs = (
        next(map(content_of, by_role.get(role, {}).values()), {})
        for role in ("variable_attrs", "attrs")
    )
    is_dataset = isinstance(template, xr.Dataset)
    data = {
        name: _decoded(part, numbers.get(name, {}), template.get(name) if is_dataset else template)
        for name, part in by_role["data"].items()
    }
    coords = {
        name: _decoded(part, numbers.get(name, {}), getattr(template, "coords", {}).get(name))
        for name, part in by_role["coordinate"].items()
    }
    if is_dataset and (data or coords or attrs or not parts):
        return _with_indexes(type(template)(data, coords, attrs), by_role["coordinate"])
    if len(data) != 1:
        raise ValueError(f"it has {len(data)} data variables")
    ((key, variable),) = data.items()
    if isinstance(template, xr.Variable):
        return variable
    name = parts[key].about["xarray"].get("name", key)
    name = tuple(name) if isinstance(name, list) else name
    array = type(template)(variable, coords, name=name, attrs=variable.attrs)
    return _with_indexes(array, by_role["coordinate"])


def _with_indexes(value: Any, coordinates: Mapping[Any, Encoded]) -> Any:
    """By itself, xarray indexes just the coordinates that have the name of their axis."""
    for name, stored in coordinates.items():
        if (indexed := stored.about["xarray"].get("indexed")) is not None:
            value = value.set_xindex(name) if indexed else value.drop_indexes(name)
    return value


def _decoded(stored: Encoded, numbers: Mapping[Any, Any], template: Any) -> Any:
    array, own = np.asarray(stored.content), stored.about["xarray"]
    # A batch gives back the first of the axes that were split off.
    dims = own.get("split", [])[: array.ndim - len(stored.about["dims"])] + stored.about["dims"]
    attrs, example = {**own["attrs"], **numbers}, getattr(template, "data", None)
    if own.get("objects"):
        return xr.Variable(dims, array.astype(object), attrs)
    if "quantity" not in stored.about:
        return xr.Variable(dims, like(example, array), attrs)
    if units_of(example) is None:
        return xr.Variable(dims, array, {**attrs, "units": stored.about["units"]})
    return xr.Variable(dims, _units.decode(example, Encoded(array, stored.about)), attrs)
