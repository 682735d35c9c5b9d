"""What a state is like apart from the values of its variables: enough to notice an edit."""

import functools
import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import NUMERIC, Kind, Node, Snapshot, Stored, decode, shortened
from simlog.scene._restore import description, is_hidden, noted, stored_type
from simlog.struct import key_text

Shape = tuple[int | None, ...]  # None for the axis along which ranks' parts are joined

_DOMAIN = ("bounds", "boundary")  # the constants of a library's field, such as PhiFlow's


class Outline(NamedTuple):
    """One node. Checkpoints store these fields in this order, so add new ones at the end."""

    children: Mapping[str, "Outline"] | None  # None for a leaf
    is_partial: bool = False  # A function, or the like, lies somewhere below it.
    domain: str = ""
    dtype: str = ""  # empty for Python's own values, and for text
    shape: Shape = ()
    # Of the value, for a constant and for what lies in an attribute. Otherwise empty.
    digest: str = ""
    is_constant: bool = False
    text: str = ""  # a constant's value, if that is short
    box: str = ""  # for a shard, the part that the digest is of
    setting: str = ""  # the digest, for what lies in an optimizer's groups or in a scheduler
    type: str | None = None  # its class and variant. None in an outline of an earlier release.
    is_hidden: bool = False


class _Leaf(NamedTuple):
    array: NDArray[Any] | None  # None if it has not been read
    shape: Shape
    box: str = ""


def outline_of(snapshot: Snapshot) -> Outline:
    def leaf(node: Node) -> _Leaf:
        array = snapshot.arrays[node.index]
        if (boxes := snapshot.boxes.get(node.index)) is None:
            return _Leaf(array, array.shape)
        shape = (None, *array.shape[1:]) if boxes.shape is None else boxes.shape
        start, first = boxes.held[0] if boxes.held else (None, array)
        return _Leaf(first, shape, f"{start} {first.shape}")

    return _outline(snapshot.layout.root, leaf)


def stored_outline(root: Node, values: Mapping[str, Stored]) -> Outline:
    def leaf(node: Node) -> _Leaf:
        form, array, _ = values[node.name]
        return _Leaf(array if array.shape == form.shape else None, form.shape)

    return _outline(root, leaf)


def _outline(
    node: Node, leaf: Callable[[Node], _Leaf], is_in_attribute: bool = False, is_tuned: bool = False
) -> Outline:
    is_in_attribute = is_in_attribute or noted(node, "attribute") is not None
    if node.index < 0:
        tuned = _tuned_keys(node, is_tuned)
        children = {
            key_text(one.key): _outline(one, leaf, is_in_attribute, one.key in tuned)
            for one in node.children
        }
        # Another optimizer is refused whatever `edits` says.
        name = "" if tuned else stored_type(node)
        return Outline(
            children,
            node.partial,
            _domain(node),
            is_constant=node.shared,
            type=name,
            is_hidden=is_hidden(node),
        )
    array, shape, box = leaf(node)
    found = _leaf_outline(node.kind, node.dtype, node.about, node.partial, node.shared, shape)
    is_compared = node.shared or is_in_attribute
    if array is None or node.kind is Kind.GENERATOR or not (is_compared or is_tuned):
        return found
    units = description(node.about).get("units", "")
    digest = hashlib.sha256(f"{node.dtype} {array.shape} {units}".encode())
    digest.update(_value_bytes(array))
    text = "" if found.shape else f"{shortened(_shown(node, array), 40)} {units}".strip()
    if not is_compared:
        return found._replace(setting=digest.hexdigest()[:32], text=text)
    return found._replace(digest=digest.hexdigest()[:32], text=text, box=box)


@functools.lru_cache(maxsize=256)
def _leaf_outline(
    kind: Kind, dtype: np.dtype[Any], about: str, is_partial: bool, is_constant: bool, shape: Shape
) -> Outline:
    """Without its value. A model has hundreds that are alike."""
    node = Node(None, "", kind, dtype, len(shape), about, is_constant, is_partial, index=0)
    has_dtype = kind in (Kind.ARRAY, Kind.NUMPY_SCALAR) and dtype.kind not in "SU"
    return Outline(
        None,
        is_partial,
        _domain(node),
        str(dtype) if has_dtype else "",
        shape if kind in NUMERIC else (),
        is_constant=is_constant,
        type=stored_type(node),
        is_hidden=is_hidden(node),
    )


def _domain(node: Node) -> str:
    about = description(node.about)
    domain = {key: about[key] for key in _DOMAIN if key in about}
    return json.dumps(domain) if domain else ""


def _tuned_keys(node: Node, is_tuned: bool) -> set[Any]:
    """Those of a container's children that hold settings of one of torch's optimizers."""
    keys = {one.key for one in node.children}
    if is_tuned or (noted(node) and "last_epoch" in keys):
        return keys - {"params"}  # These only number the weights.
    return keys & {"param_groups"} if noted(node) else set()


def _value_bytes(array: NDArray[Any]) -> bytes:
    """Without padding, whose bytes differ from one start to the next."""
    if array.dtype.names:
        return b"".join(_value_bytes(array[name]) for name in array.dtype.names)
    if array.dtype.char in "gG":
        return repr(array.tolist()).encode()
    return array.tobytes()


def _shown(node: Node, array: NDArray[Any]) -> str:
    if node.kind is Kind.BIG_INT:  # Python refuses to print a very long one.
        return ""
    value = decode(node.kind, array)
    return str(value) if isinstance(value, np.generic | np.ndarray) else repr(value)


def outline_bytes(outline: Outline) -> bytes:
    return zlib.compress(json.dumps(outline).encode())


def is_outline_of(data: bytes, outline: Outline) -> bool:
    """Quicker than to parse it. It may say no for the bytes of an earlier release."""
    return zlib.decompress(data) == json.dumps(outline).encode()


def parsed_outline(data: bytes) -> Outline:
    def parsed(fields: list[Any]) -> Outline:
        found = Outline(*fields)
        children = fields[0] and {key: parsed(one) for key, one in fields[0].items()}
        return found._replace(children=children, shape=tuple(found.shape))

    return parsed(json.loads(zlib.decompress(data)))
