"""All the models of a state, and the bytes in which a checkpoint keeps their changes."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from simlog.scene._restarts._models._changes import Change, WatchedModel
from simlog.scene._restarts._models._gradients import Gradients
from simlog.scene._restarts._models._parts import GRADIENT
from simlog.scene._restarts._models._restoring import Restoring
from simlog.scene._restore import Completing, Completion

Objects = Mapping[str, Any]  # of a state, by path


class WatchedModels:
    """Those that one handle's `resume` was given, each from the first time on."""

    def __init__(self) -> None:
        self._models: dict[int, WatchedModel] = {}
        self._gradients = Gradients()

    def watch(self, models: Objects, state: Objects) -> None:
        self._gradients.watch(state.values())
        for model in models.values():
            if id(model) not in self._models:
                self._gradients.watch(
                    one for inner in model.modules() for one in vars(inner).values()
                )
                self._models[id(model)] = WatchedModel(model, state, is_start=True)

    def changes(self, models: Objects, state: Objects, is_between_steps: bool) -> bytes:
        """An npz file, with JSON in its array "models". Empty if nothing has changed.

        A loop of the user's own may checkpoint while it validates, and set the mode back after it.
        """
        self._gradients.watch(state.values())
        records: dict[str, Any] = {}
        arrays: list[Any] = []
        for path, one in models.items():
            model = self._models.get(id(one)) or WatchedModel(one, state, is_start=False)
            changes = list(model.changes(with_mode=is_between_steps))
            for name, weight in self._gradients.pending(model.weights, is_between_steps):
                changes.append(Change("", name, GRADIENT, weight.grad))
            if changes or model.inherited:
                records[path] = model.record(changes, arrays)
        if not records:
            return b""
        file = io.BytesIO()
        np.savez(file, *arrays, models=np.frombuffer(json.dumps(records).encode(), np.uint8))
        return file.getvalue()

    def completing(self, changes: bytes, state: Objects) -> Completing:
        arrays: Any = np.load(io.BytesIO(changes), allow_pickle=False) if changes else {}
        records = json.loads(arrays["models"].tobytes()) if changes else {}

        def complete(path: str, target: Any) -> Completion:
            model = self._models.get(id(target)) or WatchedModel(target, state, is_start=True)
            restoring = Restoring(model, records.get(path), arrays)

            def apply() -> None:
                for _, weight in self._gradients.pending(model.weights, by_default=False):
                    weight.grad.detach().zero_()
                restoring.apply()

            return Completion(list(restoring.losses(path)), apply)

        return complete
