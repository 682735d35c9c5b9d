"""The numbers in a torch module's attributes, such as an annealed temperature.

No state dict has them. Those that a run changes are its state, and the others stay the script's.
Other attributes are never restored: a tensor may be a view of a weight, and a flag may stand for
something that was done once.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from simlog.scene._restore import contents, fingerprint, is_refillable

_MOST_DEPTH = 3  # An attribute may lead to a whole program.


class WatchedModule:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._first_numbers, self._first_others = _numbers(module), _others(module)
        self._restored: Mapping[str, float] = {}

    def changed_numbers(self) -> dict[str, float]:
        return {
            name: one
            for name, one in _numbers(self._module).items()
            if one != self._first_numbers.get(name) or name in self._restored
        }

    def has_other_changes(self) -> bool:
        return _others(self._module) != self._first_others

    def go_back_to(self, stored: Mapping[str, float], later: Iterable[str]) -> None:
        """`later` has those that have changed since. If they were not stored, they had not then."""
        first = {name: self._first_numbers[name] for name in later if name in self._first_numbers}
        vars(self._module).update(first, **stored)
        self._restored = stored


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or type(value) is int


def _is_torchs(module: Any) -> bool:
    """The counters and private attributes of its wrappers, such as DDP, belong to one process."""
    return str(type(module).__module__).startswith("torch.")


def _numbers(module: Any) -> dict[str, float]:
    found = {name: one for name, one in vars(module).items() if _is_number(one)}
    if _is_torchs(module):
        return {name: one for name, one in found.items() if name[0] != "_" and type(one) is not int}
    return found


def _others(module: Any) -> dict[str, object]:
    """Fingerprints of the rest of what no state dict has, apart from the mode and None."""
    own = {} if _is_torchs(module) else dict(vars(module))
    buffers = own.pop("_buffers", {})
    own |= {name: buffers.get(name) for name in own.pop("_non_persistent_buffers_set", ())}
    return {
        name: (fingerprint([one]), _inner_fingerprints(one, _MOST_DEPTH))
        for name, one in own.items()
        if not (_is_number(one) or one is None or name in ("training", "_parameters", "_modules"))
    }


def _inner_fingerprints(value: Any, depth: int) -> object:
    if not depth or callable(value) or isinstance(value, float | int | str | None):
        return None
    inner = [] if is_refillable(value) else contents(value)
    return fingerprint(value), [_inner_fingerprints(one, depth - 1) for one in inner]
