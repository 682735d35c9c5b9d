"""The forms that `feed_dict` takes."""

from collections.abc import Iterable, Mapping
from typing import Any

from simlog.errors import InputError, InputTypeError


def feed_pairs(feed_dict: Any) -> Iterable[tuple[Any, Any]]:
    """The (key, value) pairs of a dict, or of a list of pairs."""
    if feed_dict is None:
        return ()
    if isinstance(feed_dict, Mapping):
        return feed_dict.items()
    if not isinstance(feed_dict, Iterable) or isinstance(feed_dict, str):
        raise InputTypeError(
            "feed_dict must be a dict or a list of (key, value) pairs, "
            f"not a {type(feed_dict).__name__}."
        )
    pairs = list(feed_dict)
    for index, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputTypeError(
                f"Item {index} of feed_dict is not a (key, value) pair. "
                "Write a single pair as [(key, value)]."
            )
    return pairs


def keyword_arguments(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """The arguments for the callables among the fetches."""
    arguments = {}
    for name, value in pairs:
        if not isinstance(name, str):
            raise InputTypeError(
                "The keys of feed_dict name keyword arguments, so they must be strings, and one "
                f"is a {type(name).__name__}. To feed graph tensors, use simlog.tf.Session."
            )
        if name in arguments:
            raise InputError(f"feed_dict has the key {name!r} twice.")
        arguments[name] = value
    return arguments
