"""MuJoCo's MjData. The model comes from the template."""

import functools
from typing import Any

import mujoco
import numpy as np

from simlog.arrays import Encoded

# All that `mj_step` reads: mjSTATE_INTEGRATION. Releases differ in which of these they have.
_STATE = (
    *("qpos", "qvel", "act", "history", "qacc_warmstart", "ctrl", "qfrc_applied", "xfrc_applied"),
    *("eq_active", "mocap_pos", "mocap_quat", "userdata", "plugin_state", "plastic"),
)
# What people plot and controllers read. After a step they belong to the state before it.
_OUTPUTS = ("qacc", "sensordata", "xpos", "xquat")


def handles(cls: type) -> bool:
    return issubclass(cls, mujoco.MjData)


def _encoded(data: Any, names: Any) -> Encoded:
    arrays = {name: getattr(data, name) for name in names if np.size(getattr(data, name, ()))}
    return Encoded({"time": data.time, **arrays})


def encode(value: Any) -> Encoded:
    return _encoded(value, _STATE + _OUTPUTS)


def shown(value: Any) -> Encoded:
    return _encoded(value, ("qpos", "qvel", "ctrl", "sensordata"))


def encode_all(value: Any) -> Encoded:
    """A controller may read any array, so a restart needs all whose size the model decides."""
    return _encoded(value, dict.fromkeys(_STATE + _sized(value.model)))


@functools.lru_cache(maxsize=1)
def _sized(model: Any) -> tuple[str, ...]:
    """Contacts and constraints have no entries in new data. `plugin_data` holds addresses."""
    fresh = mujoco.MjData(model)
    arrays = {name: getattr(fresh, name) for name in dir(fresh) if name != "plugin_data"}
    return tuple(name for name, one in arrays.items() if isinstance(one, np.ndarray) and one.size)


def decode(template: Any, stored: Encoded) -> Any:
    model, content = template.model, stored.content
    data = mujoco.MjData(model)
    arrays = {name: content[name] for name in _sized(model) if name in content}
    for name in (*_STATE, *arrays):
        if name == "plastic" and name not in content:  # Frames from earlier releases lack it.
            continue
        shapes = [np.shape(one) for one in (content.get(name, ()), getattr(data, name, ()))]
        if shapes[0] != shapes[1] and any(map(np.prod, shapes)):
            raise ValueError(f"its {name} has the shape {shapes[0]}, and the model's {shapes[1]}")
    data.time = content["time"]
    for name in arrays.keys() & _STATE:
        getattr(data, name)[...] = arrays[name]
    mujoco.mj_forward(model, data)
    for name, array in arrays.items():
        # The other integers index the contacts, which have just been found anew.
        if name in _STATE or array.dtype.kind == "f":
            getattr(data, name)[...] = array
    return data


def refill(own: Any, new: Any) -> None:
    mujoco.mj_copyData(own, own.model, new)
