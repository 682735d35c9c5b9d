"""ASE's Atoms, with their constraints. A calculator that computes comes from the template."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

import ase
import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator
from ase.cell import Cell
from ase.constraints import FixConstraint
from ase.neighborlist import NeighborList
from ase.spacegroup import Spacegroup

from simlog.arrays import Encoded
from simlog.errors import InputTypeError

_POSITIONS = {"dims": ["particle", "vector"], "units": "Å"}
_OTHERS = ("cell", "pbc", "celldisp", "info", "constraints", "results", "neighbours")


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


def encode_all(value: Any) -> Encoded:
    """Forces are summed in the order of a neighbour list, which depends on where it was built."""
    parts, neighbours = encode(value).content, getattr(value.calc, "nl", None)
    if isinstance(neighbours, NeighborList) and neighbours.nupdates:
        built = neighbours.nl
        positions = built.positions if hasattr(built, "positions") else built.coordinates
        if np.shape(positions) == value.positions.shape:
            parts["neighbours"] = {"positions": positions, "cell": np.asarray(built.cell)}
    return Encoded(parts)


def _with_neighbours(calculator: Any, atoms: Any, built: Any) -> Any:
    """A copy of the calculator that has built its neighbour list where the stored one had."""
    earlier = atoms.copy()
    earlier.positions, earlier.cell[...] = built["positions"], built["cell"]
    calculator = copy.copy(calculator)
    calculator.reset()
    calculator.get_potential_energy(earlier)
    return calculator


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


def _with_subclasses(cls: Any) -> Iterator[type]:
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
            obj: Any = object.__new__(cls)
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
        calculator = template.calc  # It compares the atoms with those of its results.
        if "neighbours" in content:
            calculator = _with_neighbours(calculator, atoms, content["neighbours"])
        atoms.calc = calculator
    elif "results" in content:
        atoms.calc = SinglePointCalculator(atoms)
        atoms.calc.results.update(content["results"])
    return atoms


def refill(own: Any, new: Any) -> None:
    vars(own).update(vars(new))
