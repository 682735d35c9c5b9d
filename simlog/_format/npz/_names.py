"""Which file holds which leaf."""

import re
import unicodedata

from simlog._format.npz._phiflow import is_grid
from simlog._model import STATIC, Kind, Layout, Node, structure_cache
from simlog.errors import InputError

# Not beside the frames, where PhiFlow takes every npz file for one.
STATIC_FOLDER = "static"
PENDING_FOLDER = "store/pending"
REPLACED_FOLDER = "store/replaced"  # what a return to a checkpoint brings back

# Of the 255 bytes of a file's name, a pending one spends up to 29 on its checksum and frame.
_MAX_STEM_BYTES = 226
_FORBIDDEN = re.compile(r"[/\\\0\ud800-\udfff]")
_GREEK = {
    chr(code): unicodedata.name(chr(code)).split()[-1].replace("LAMDA", "LAMBDA")
    for code in (*range(0x391, 0x3AA), *range(0x3B1, 0x3CA))
    if code not in (0x3A2, 0x3C2)  # PhiFlow keeps the final sigma, which has no capital.
}


def _stem(node: Node) -> str:
    if node.dtype is None and "/" not in node.name:  # Another program's leaf has its file's name.
        return node.name
    if _FORBIDDEN.search(node.name):
        raise InputError(
            f"The leaf {node.name!r} cannot name an npz file inside the scene: it has a slash, a "
            "backslash, a NUL or a lone surrogate. Rename it, or use format='log'."
        )
    stem = node.name.replace("._", ".").replace(".", "_").removeprefix("_")
    if is_grid(node):  # PhiFlow 3 looks for it under a name of this kind.
        stem = re.sub(r"[^\w\s-]", "", "".join(_GREEK.get(letter, letter) for letter in stem))
        stem = re.sub(r"[-\s]+", "-", stem.strip().lower())
    if len(stem.encode()) > _MAX_STEM_BYTES:
        raise InputError(
            f"The leaf {node.name!r} cannot name an npz file: it is longer than "
            f"{_MAX_STEM_BYTES} bytes. Rename it, or use format='log'."
        )
    return stem or "_"


@structure_cache(lambda layout: len(layout.leaves))
def stems(layout: Layout) -> list[str | None]:
    """For each leaf, the start of its files' names. None has no file. Raises InputError."""
    return [None if node.kind is Kind.NONE else _stem(node) for node in layout.leaves]


def file_name(stem: str, frame: int) -> str:
    return f"{STATIC_FOLDER}/{stem}.npz" if frame == STATIC else f"{stem}_{frame:06d}.npz"


def pending_name(stem: str, frame: int, checksum: int) -> str:
    """Where a file lies until the log holds its write."""
    return f"{PENDING_FOLDER}/{frame}.{checksum:08x}.{stem}"


def claim(owners: dict[str, str], layout: Layout, *, check: bool) -> None:
    """Note in `owners` which leaf has which files, as a disk that ignores case would see them."""
    for node, stem in zip(layout.leaves, stems(layout), strict=True):
        if stem is None:
            continue
        folded = unicodedata.normalize("NFD", unicodedata.normalize("NFD", stem).casefold())
        owner = owners.setdefault(folded, node.name)
        if check and owner != node.name:
            raise InputError(
                f"The leaves {owner!r} and {node.name!r} would share the files "
                f"{stem}_<frame>.npz, at least on a disk that ignores case. Rename one, or use "
                "format='log'."
            )
