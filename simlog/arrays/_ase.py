"""ASE's Atoms, with their constraints. A calculator that computes comes from the template."""

import functools
from collections.abc import Iterator
from typing import Any

import ase
import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator
from ase.cell import Cell
from ase.constraints import FixConstraint
from ase.spacegroup import Spacegroup

from simlog.arrays import Encoded
from simlog.errors import InputTypeError

_POSITIONS = {"dims": ["n", "vector"], "units": "Å"}
_OTHERS = ("cell", "pbc", "celldisp", "info", "constraints", "results")


def handles(cls: type) -> bool:
    return issubclass(cls, ase.Atoms)


def encode(value: Any) -> Encoded:
    if taken := value.arrays.keys() & _OTHERS:
        raise InputTypeError(f"it has an array named {taken.pop()!r}. Give that another name")
    content = {name: Encoded(array, {"ase": "array"}) for name, array in value.arrays.items()}
    parts: dict[str, Any] = {
        **content,
        "positions": Encoded(value.positions, {"ase": "array", **_POSITIONS}),
        "cell": Encoded(value.cell.array, {"units": "Å"}),
        "pbc": value.pbc,
    }
    if value.get_celldisp().any():
        parts["celldisp"] = value.get_celldisp()
    if value.info:
        parts["info"] = _packed(value.info)
    if value.constraints:
        parts["constraints"] = [_attributes(one) for one in value.constraints]
    # These results were read from a file, so nothing could compute them again.
    if isinstance(value.calc, SinglePointCalculator) and not value.calc.check_state(value):
        parts["results"] = dict(value.calc.results)
    return Encoded(parts)


def shown(value: Any) -> Encoded:
    momenta = {"momenta": value.get_momenta().ravel()} if value.has("momenta") else {}
    return Encoded({"positions": value.positions, **momenta})


def _attributes(obj: Any) -> Encoded:
    """`todict` would not do: it drops the bond lengths, and a direction is normalised anew."""
    return Encoded(_packed(vars(obj)), {"ase": type(obj).__qualname__})


def _packed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _packed(one) for key, one in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_packed, value))
    if isinstance(value, ase.Atoms):
        return Encoded(encode(value).content, {"ase": "Atoms"})
    is_part = type(value).__module__.startswith("ase.constraints")
    return _attributes(value) if is_part or type(value) in (Cell, Spacegroup) else value


def _with_subclasses(cls: type) -> Iterator[type]:
    yield cls
    yield from (inner for inner in vars(cls).values() if isinstance(inner, type))
    for subclass in cls.__subclasses__():
        yield from _with_subclasses(subclass)


def _unpacked(template: Any, value: Any) -> Any:
    unpack = functools.partial(_unpacked, template)
    if isinstance(value, dict):
        return {key: unpack(one) for key, one in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(unpack, value))
    if not isinstance(value, Encoded):
        return value
    name = value.about["ase"]
    if name == "Atoms":
        return decode(ase.Atoms(), value)
    # Only classes that the program has already, so that a scene can make it import nothing.
    known = (*map(type, template.constraints), *_with_subclasses(FixConstraint), Cell, Spacegroup)
    for cls in known:
        if cls.__qualname__ == name:
            obj = object.__new__(cls)
            vars(obj).update(unpack(value.content))
            return obj
    raise ValueError(f"the class {name} is unknown. Give the template such a constraint")


def decode(template: Any, stored: Encoded) -> Any:
    content = stored.content
    atoms = template.copy()
    atoms.arrays = {
        name: part.content
        for name, part in content.items()
        if isinstance(part, Encoded) and part.about.get("ase") == "array"
    }
    if not atoms.arrays.keys() >= {"numbers", "positions"}:
        raise ValueError("it has no numbers and positions of atoms")
    atoms.cell[...], atoms.pbc = content["cell"].content, content["pbc"]
    atoms.set_celldisp(content.get("celldisp", np.zeros((3, 1))))
    atoms.info = _unpacked(template, content.get("info", {}))
    atoms.constraints = _unpacked(template, content.get("constraints", []))
    if template.calc is not None and not isinstance(template.calc, SinglePointCalculator):
        atoms.calc = template.calc  # It compares the atoms with those of its results.
    elif "results" in content:
        atoms.calc = SinglePointCalculator(atoms)
        atoms.calc.results.update(content["results"])
    return atoms
