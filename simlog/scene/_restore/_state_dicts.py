"""What torch would get wrong in silence when it loads a state dict."""

import collections
import json
from collections.abc import Mapping
from typing import Any

from simlog._model import Node
from simlog.arrays import container_kind
from simlog.errors import IncompatibleStructs
from simlog.scene._restore._loading import is_optimizer
from simlog.scene._restore._matching import may_stand_for
from simlog.scene._restore._nodes import Values, noted
from simlog.struct import STATEFUL, Trace, where


def require_same_optimizer(place: str, node: Node, trace: Trace) -> None:
    """Optimizers and schedulers load any other's state. A module checks its keys."""
    name = noted(node)
    if name and is_optimizer(trace.value) and not may_stand_for(trace.value, node):
        raise IncompatibleStructs(
            f"{where(trace)} is a {name} in {place}, and a {type(trace.value).__name__} would take "
            "over its settings. Give one of the stored class, and make the new one afterwards."
        )


def is_state_dict(node: Node, value: Any) -> bool:
    """A frame has the fields of a dataclass with a state dict, and a checkpoint that dict."""
    keys = {one.key for one in node.children if not noted(one, "parameters")}
    return container_kind(value) is STATEFUL or keys == set(value.state_dict())


def has_shapes(module: Any, node: Node, values: Values) -> bool:
    shapes = {one.key: values[one.name].form.shape for one in node.children if one.index >= 0}
    return all(shapes.get(name, one.shape) == one.shape for name, one in module.named_parameters())


def require_exact(place: str, node: Node, own: Mapping[Any, Any], state: Mapping[Any, Any]) -> None:
    """A module copies what it loads into its own tensors."""
    for key, value in state.items():
        are_tensors = hasattr(own.get(key), "element_size") and hasattr(value, "element_size")
        is_cast = are_tensors and own[key].dtype != value.dtype
        if is_cast and own[key].dtype.itemsize <= value.dtype.itemsize:
            raise IncompatibleStructs(
                f"{key!r} of {node.name!r} is {value.dtype} in {place}, and would be rounded to "
                f"{own[key].dtype}. Give a model of the stored dtype, and convert it afterwards."
            )


def with_versions(state_dict: Any, node: Node) -> Any:
    """A newer module converts an older state by the versions that it was saved with."""
    if isinstance(state_dict, collections.OrderedDict):
        for versions in filter(None, (noted(child, "versions") for child in node.children)):
            vars(state_dict)["_metadata"] = json.loads(versions)
    return state_dict
