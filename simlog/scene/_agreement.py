"""The frames of one leaf agree in their meaning: they are lined up, or a write is refused."""

from collections.abc import Callable, Hashable

from simlog._frames import Meaning, Standard, lined_up, meanings_in, meanings_of
from simlog._model import Snapshot, Source, unit_conversion
from simlog._store import Store
from simlog.errors import InputError, MissingExtraError


class Agreement:
    def __init__(self) -> None:
        self._accepted: set[tuple[str, Hashable]] = (
            set()
        )  # leaves, with the outlines of their writes
        self._seen_structures: set[int] = set()
        self._first_outlines: dict[str, Hashable] = {}
        self._may_be_mixed = False

    def lined_up(self, store: Store) -> Source:
        """The store's structures mostly show that there is nothing to do, without its frames."""
        with store.lock:
            catalog = store.catalog
            for key in catalog.structures.keys() - self._seen_structures:
                layout = catalog.layout(key)
                for name, meaning in meanings_in(layout).items() if layout else ():
                    first = self._first_outlines.setdefault(name, meaning.outline)
                    self._may_be_mixed |= first != meaning.outline
                self._seen_structures.add(key)
        return lined_up(store) if self._may_be_mixed else store

    def require(self, opening: Callable[[], Source], snapshot: Snapshot, frame: int | None) -> None:
        """It waits for queued writes only if a leaf comes with a meaning that it has not had."""
        new = {
            name: meaning
            for name, meaning in meanings_in(snapshot.layout).items()
            if (name, meaning.outline) not in self._accepted
        }
        if not new:
            return
        store = opening()
        earlier, declared = meanings_of(store, but=frame), store.declared()
        for leaf in snapshot.layout.leaves:
            if meaning := new.get(leaf.name):
                shape = snapshot.arrays[leaf.index].shape
                standard = Standard(store, leaf.name, earlier.get(leaf.name, []))
                standard.alignment(meaning.words, shape, "this write")
                _require_own_units(leaf.name, meaning, declared.get(leaf.name, {}).get("units"))
        self._accepted |= {(name, meaning.outline) for name, meaning in new.items()}


def require_annotated_units(store: Store, name: str, units: str | None) -> None:
    for view, _ in store.views() if units else ():
        if name in view.leaves:
            layout = view.layouts[view.leaves[name][0]]
            if meaning := meanings_in(layout).get(name):
                _require_own_units(name, meaning, units)
                return  # Later frames are lined up with this one.


def _require_own_units(name: str, meaning: Meaning, annotated: str | None) -> None:
    """An annotation may spell a quantity's unit otherwise, but must not make its km into m."""
    if annotated is None or "quantity" not in meaning.words:
        return
    own = meaning.words["units"]
    try:
        is_same = unit_conversion(own, annotated).is_identity
    except (InputError, MissingExtraError):  # No library knows the spelling.
        return
    if not is_same:
        raise InputError(
            f"The leaf {name!r} is a quantity in {own!r}, and is annotated with the units "
            f"{annotated!r}. Convert the quantity, or annotate it with its own units."
        )
