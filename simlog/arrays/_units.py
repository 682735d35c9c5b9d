"""The quantities of pint, unyt and astropy: their numbers, with the unit as an annotation."""

import math
import sys
from typing import Any

import numpy as np

from simlog import arrays
from simlog.arrays import Encoded, like
from simlog.errors import InputTypeError

DIVISIBLE = True

_QUANTITIES = {
    "pint.facets.plain": "PlainQuantity",
    "unyt": "unyt_array",
    "astropy.units": "Quantity",
}


def _library(cls: type) -> str | None:
    for module, name in _QUANTITIES.items():
        if module in sys.modules and issubclass(cls, getattr(sys.modules[module], name)):
            return module.partition(".")[0]
    return None


def handles(cls: type) -> bool:
    return _library(cls) is not None


def unit_text(value: Any) -> str:
    library = _library(type(value))
    if library == "astropy":
        return _astropy_text(value.unit)
    return _pint_text(value) if library == "pint" else str(value.units)


def encode(value: Any) -> Encoded:
    library = _library(type(value))
    if library == "unyt":
        numbers = value.view(np.ndarray)
    else:
        numbers = value.magnitude if library == "pint" else value.value
    if hasattr(numbers, "mask"):
        raise InputTypeError("it has both a unit and a mask. Store the mask apart")
    is_plain = isinstance(numbers, np.generic) or not hasattr(numbers, "shape")
    about: dict[str, Any] = {"units": unit_text(value), "quantity": library}
    if library == "unyt":  # Each registry says how large its units are, such as yt's code units.
        about["in base units"] = float(value.units.base_value)
    return Encoded(numbers if is_plain else arrays.to_numpy(numbers), about)


def _pint_text(value: Any) -> str:
    """Its own text has only six digits of a power."""
    if all(float(f"{float(power):g}") == power for _, power in value.unit_items()):
        return format(value.units, "D")
    return " * ".join(f"{name} ** {float(power)!r}" for name, power in value.unit_items())


def _astropy_text(unit: Any) -> str:
    """Its own text has only six digits of a factor."""
    if getattr(unit, "scale", 1) == 1:
        return unit.to_string()
    bare = sys.modules["astropy.units"].CompositeUnit(1, unit.bases, unit.powers)
    return f"{float(unit.scale)!r} {bare.to_string()}".strip()


def decode(template: Any, stored: Encoded) -> Any:
    numbers, units, cls = stored.content, stored.about["units"], type(template)
    library = _library(cls)
    if (writer := stored.about.get("quantity", library)) != library:
        # astropy's "ct" is a count, and pint's a carat.
        raise ValueError(
            f"its unit {units!r} is spelt for {writer}, and may mean another to {library}. Give "
            f"the template a quantity of {writer}"
        )
    if library == "pint":
        return cls(like(template.magnitude, numbers), units)
    if library == "unyt":
        unyt = sys.modules["unyt"]
        try:
            # unyt prints delta_degC as "Δ°C", and cannot parse that.
            unit = unyt.Unit(units.replace("Δ°", "delta_deg"), registry=template.units.registry)
        except unyt.exceptions.UnitParseError as error:
            raise ValueError(str(error)) from error
        size = stored.about.get("in base units", unit.base_value)
        if not math.isclose(size, unit.base_value, rel_tol=1e-4):  # Measured constants are revised.
            raise ValueError(
                f"one {units} is {size} in base units there, and {unit.base_value} in the "
                "template's registry. Give the template the registry that it was written with"
            )
        if cls in (unyt.unyt_array, unyt.unyt_quantity):
            cls = unyt.unyt_array if np.ndim(numbers) else unyt.unyt_quantity
        return cls(np.asarray(numbers), unit)
    astropy, array = sys.modules["astropy.units"], np.asarray(numbers)
    # A unit of the user's own cannot be parsed.
    unit = template.unit
    if units != _astropy_text(unit):
        with astropy.imperial.enable():
            unit = astropy.Unit(units)
    if hasattr(template, "abbrev"):  # A physical constant is made by name.
        is_same = unit == template.unit and np.array_equal(array, template.value)
        return template if is_same else astropy.Quantity(array, unit)
    # The constructors of subclasses differ. One source has the unit, the other an angle's range.
    usual = array << unit
    result = array.view(type(usual) if cls is astropy.Quantity else cls)
    for source in (usual, template):
        result.__array_finalize__(source)
    return result


def seconds_per_unit(value: Any) -> float | None:
    """How long the unit of a time is. None for any other quantity."""
    library = _library(type(value))
    if library == "astropy":
        return value.unit.to("s") if value.unit.is_equivalent("s") else None
    one = 1.0 * value.units
    if library == "pint":
        return one.m_as("second") if one.is_compatible_with("second") else None
    is_time = value.units.dimensions == sys.modules["unyt"].dimensions.time
    return float(one.to_value("s")) if is_time else None
