"""Other libraries' global settings that change results, carried from the script to the workers."""

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple


class _Setting(NamedTuple):
    module: str
    default: Any
    get: Callable[[Any], Any]  # of the module; it gives plain data
    set: Callable[[Any, Any], object]


def _jax(name: str, default: Any) -> _Setting:
    def get(jax: Any) -> Any:
        value = jax.config.values.get(name, default)  # Versions differ in what they have.
        return getattr(value, "value", value)  # Some are enums.

    return _Setting("jax", default, get, lambda jax, value: jax.config.update(name, value))


_JAX_DEFAULTS = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_random_seed_offset": 0,
    "jax_enable_custom_prng": False,
    "jax_high_dynamic_range_gumbel": False,
    "jax_softmax_custom_jvp": False,
    "jax_disable_jit": False,
    "jax_disable_most_optimizations": False,
    "jax_debug_nans": False,
    "jax_debug_infs": False,
}
_SETTINGS = {name: _jax(name, default) for name, default in _JAX_DEFAULTS.items()} | {
    "torch_default_dtype": _Setting(
        "torch",
        "float32",
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
    "torch_matmul_precision": _Setting(
        "torch",
        "highest",
        lambda torch: torch.get_float32_matmul_precision(),
        lambda torch, value: torch.set_float32_matmul_precision(value),
    ),
    "torch_deterministic_algorithms": _Setting(
        "torch",
        (False, False),
        lambda torch: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda torch, modes: torch.use_deterministic_algorithms(modes[0], warn_only=modes[1]),
    ),
    "keras_floatx": _Setting(
        "keras",
        "float32",
        lambda keras: keras.backend.floatx(),
        lambda keras, name: keras.backend.set_floatx(name),
    ),
    "phiflow_precision": _Setting(
        "phiml.math",
        32,
        lambda math: math.get_precision(),
        lambda math, bits: math.set_global_precision(bits),
    ),
}

# A worker may have several runs under way in threads, and other work to do afterwards.
_lock = threading.Lock()
_runs = 0
_replaced: dict[str, Any] = {}


def numeric_settings() -> dict[str, Any]:
    """Those that this process has chosen. The others are left to each worker's own."""
    chosen = {}
    for name, setting in _SETTINGS.items():
        if (module := sys.modules.get(setting.module)) is None:
            continue
        # torch refuses to tell its precision once that was set for single backends.
        with contextlib.suppress(RuntimeError):
            value = setting.get(module)
            # Workers inherit JAX's environment variables, which the script may have overruled.
            if value != setting.default or name.upper() in os.environ:
                chosen[name] = value
    return chosen


@contextlib.contextmanager
def applied(settings: Mapping[str, Any]) -> Iterator[None]:
    """They hold for the whole process, so that `simulate` can overrule them as in a script."""
    global _runs
    with _lock:
        _runs += 1
    try:
        with _lock:
            for name, value in settings.items():
                _apply(name, value)
        yield
    finally:
        with _lock:
            _runs -= 1
            while _replaced and not _runs:
                name, value = _replaced.popitem()
                _SETTINGS[name].set(sys.modules[_SETTINGS[name].module], value)


def _apply(name: str, value: Any) -> None:
    setting = _SETTINGS[name]
    try:
        module = importlib.import_module(setting.module)
    except ModuleNotFoundError:  # Then the run cannot be using it.
        return
    if (own := setting.get(module)) != value:
        _replaced.setdefault(name, own)
        setting.set(module, value)
