"""All the models of a state, and the bytes in which a checkpoint keeps their changes."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from simlog.scene._restarts._models._changes import Change, WatchedModel
from simlog.scene._restarts._models._parts import GRADIENT
from simlog.scene._restarts._models._restoring import Restoring
from simlog.scene._restarts._models._steps import Steps
from simlog.scene._restore import Completing, Completion

Objects = Mapping[str, Any]  # of a state, by path


class WatchedModels:
    """Those that one handle's `resume` was given, each from the first time on."""

    def __init__(self) -> None:
        self._models: dict[int, WatchedModel] = {}
        self._others: dict[int, WatchedModel] = {}  # each from its first checkpoint on
        self._steps = Steps()

    def watch(self, models: Objects, state: Objects) -> None:
        self._steps.watch(state.values())
        for model in models.values():
            if id(model) not in self._models:
                modules = list(model.modules())
                self._steps.watch((one for m in modules for one in vars(m).values()), modules)
                self._models[id(model)] = WatchedModel(model, state, is_start=True)

    def changes(
        self, models: Objects, state: Objects, is_between_steps: bool
    ) -> tuple[bytes, list[str]]:
        """An npz file, with JSON in its array "models". Empty if nothing has changed.

        Also the paths of the state's objects that a model holds whose start is not known.
        """
        steps, shared = self._steps, set[int]()
        steps.watch(state.values())
        records: dict[str, Any] = {}
        arrays: list[Any] = []
        others = {}
        for path, one in models.items():
            model = self._models.get(id(one)) or WatchedModel(one, state, is_start=False)
            model.is_checkpointed = True
            changes = list(model.changes(lambda one: is_between_steps or steps.has_trained_so(one)))
            for name, weight in steps.pending(model.weights, is_between_steps).items():
                changes.append(Change("", name, GRADIENT, weight.grad))
            is_unclear = not is_between_steps and steps.may_be_pending(model.weights)
            zeroed = steps.zeroed(model.weights)
            if changes or model.inherited or is_unclear or zeroed:
                notes = {"unclear gradients": is_unclear, "zeroed": zeroed}
                records[path] = model.record(changes, arrays) | notes
            if not model.is_start and path in records:
                shared |= model.shared
                others[id(one)] = self._others.get(id(one)) or WatchedModel(one, state, True)
                seen = others[id(one)].changes(lambda _: False)
                records[path]["seen to change"] = [change.name for change in seen]
        self._others = others
        if not records:
            return b"", []
        file = io.BytesIO()
        np.savez(file, *arrays, models=np.frombuffer(json.dumps(records).encode(), np.uint8))
        return file.getvalue(), [path for path, one in state.items() if id(one) in shared]

    def completing(self, changes: bytes, state: Objects, edits: str | None) -> Completing:
        """`edits` is that of `resume`, or "read"."""
        arrays: Any = np.load(io.BytesIO(changes), allow_pickle=False) if changes else {}
        records = json.loads(arrays["models"].tobytes()) if changes else {}

        def complete(path: str, target: Any) -> Completion:
            given = self._models.get(id(target))
            model = given or WatchedModel(target, state, is_start=True)
            # The script has no say in a model that the run has made.
            choice = edits if given or edits == "read" else "ignore"
            record = records.get(path, {})
            restoring = Restoring(model, record, arrays, choice)

            def apply() -> None:
                self._steps.drop_pending(model.weights)
                restoring.apply()
                self._steps.note_modes()
                names = record.get("zeroed", ()) if choice != "read" else ()
                zeroed = [model.weights[name] for name in names if name in model.weights]
                self._steps.give_zeros(zeroed)
                if choice != "ignore" and record.get("unclear gradients"):
                    self._steps.require_clearing(zeroed, path)

            return Completion(list(restoring.losses(path)), apply)

        return complete
