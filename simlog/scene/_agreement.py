"""The frames of one leaf agree in their meaning: they are lined up, or a write is refused."""

from collections.abc import Callable, Hashable

from simlog._frames import Meaning, Standard, lined_up, meanings_in, meanings_of
from simlog._model import Snapshot, Source, unit_conversion
from simlog._store import Store
from simlog.errors import InputError, MissingExtraError


class Agreement:
    """Remembers for one scene which units and axes its leaves have come with."""

    def __init__(self) -> None:
        self._accepted: set[tuple[str, Hashable]] = set()  # leaves, with their writes' outlines
        self._seen_structures: set[int] = set()
        self._first_outlines: dict[str, Hashable] = {}
        self._may_be_mixed = False

    def lined_up(self, store: Store) -> Source:
        """The store, with each leaf's frames lined up. Mostly its structures show no need."""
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
        """Raise if a leaf of this write cannot be lined up with its earlier frames.

        `opening` waits for queued writes, so it is called only for a meaning that is new.
        """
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
    view = next((view for view, _ in store.views() if name in view.leaves), None) if units else None
    if view is None:
        return
    # Later frames are lined up with the first.
    if meaning := meanings_in(view.layouts[view.leaves[name][0]]).get(name):
        _require_own_units(name, meaning, units)
    earlier = store.declared().get(name, {}).get("units")
    if earlier and units and _are_other_units(earlier, units):
        raise InputError(
            f"The leaf {name!r} is annotated with the units {earlier!r}, and {units!r} would turn "
            "the values that it has into others. Go on in the same units, or use another name. If "
            f"{earlier!r} was a mistake, first clear it with annotate({name!r}, units='')."
        )


def _are_other_units(first: str, second: str) -> bool:
    """Whether they are different units of one quantity, as km and m are."""
    try:
        return not unit_conversion(first, second).is_identity
    except (InputError, MissingExtraError):  # No library knows the spelling.
        return False


def _require_own_units(name: str, meaning: Meaning, annotated: str | None) -> None:
    """An annotation may spell a quantity's unit otherwise, but must not make its km into m."""
    if not annotated or "quantity" not in meaning.words:
        return
    own = meaning.words["units"]
    if _are_other_units(own, annotated):
        raise InputError(
            f"The leaf {name!r} is a quantity in {own!r}, and is annotated with the units "
            f"{annotated!r}. Convert the quantity, or annotate it with its own units."
        )
