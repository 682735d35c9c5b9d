"""A table of leaves, each with what it means. Every consumer has to give it that meaning.

The expected values are written down here, and none of them comes from simlog.
"""

from dataclasses import dataclass, field

import numpy as np
import pytest

import simlog

FRAMES = 3
_random = np.random.default_rng(0)


@dataclass
class Case:
    """The leaf `u`. `layout` has a letter for each axis: a direction, or c for components."""

    shape: tuple[int, ...]
    layout: str
    dims: tuple[str, ...]
    said: dict = field(default_factory=dict)  # its annotation
    static: dict = field(default_factory=dict)  # the leaves that serve it
    positions: dict = field(default_factory=dict)  # by direction, where that is known
    components: tuple[str, ...] = ()
    gaps: str = ""  # what marks its missing cells: "mask", "valid" or "fill"
    is_split: bool = False  # whether each component is a leaf

    def __post_init__(self):
        self.directions = self.layout.replace("c", "")
        self.grid = tuple(self.shape[self.layout.index(one)] for one in self.directions)
        self.is_vector = bool(self.components) and set(self.components) <= set("xyz")
        self.is_curvilinear = any(np.ndim(one) > 1 for one in self.positions.values())
        # [frame, *grid, component]. All differ, so a value tells its cell.
        shape = (FRAMES, *self.grid, len(self.components) or 1)
        self.values = _random.uniform(0.1, 1, shape).astype("f4")
        self.missing = np.zeros(self.grid, bool)
        if self.gaps:
            self.missing[..., 1:3, :2] = self.missing[..., -1, -1] = True
        self.shown = np.where(self.missing[..., None], np.float32("nan"), self.values)

    def dim(self, letter):
        return self.dims[self.layout.index(letter)]

    def stored(self, values):
        """From [..., *grid, component] to the leaf's own order of axes."""
        if "c" not in self.layout:
            return values[..., 0]
        return np.moveaxis(values, -1, self.layout.index("c") - len(self.layout))

    def places(self, direction, first=0.0):
        """Of each cell. Where nothing places them, they are 1 apart, from `first`."""
        axis = self.directions.index(direction)
        along = np.asarray(self.positions.get(direction, first + np.arange(self.grid[axis])))
        if along.ndim == 1:
            along = np.expand_dims(along, [n for n in range(len(self.grid)) if n != axis])
        return np.broadcast_to(along, self.grid)

    @property
    def leaves(self):
        if self.is_split:
            return [f"u_{one}" for one in self.components]
        return ["u.data" if self.gaps == "mask" else "u"]

    def record(self, path, values=None, junk=1e20):
        """Missing cells hold `junk`, unless a fill value marks them."""
        values = self.values if values is None else values
        junk = np.float32(-999 if self.gaps == "fill" else junk)
        values = np.where(self.missing[..., None], junk, values)
        said = self.said | {"valid": {"valid": "sea"}, "fill": {"fill_value": -999}}.get(
            self.gaps, {}
        )
        static = self.static | ({"sea": ~self.missing} if self.gaps == "valid" else {})
        with simlog.Scene.open(path, time_units="hours since 2020-01-01") as scene:
            if static:
                scene.write_static(static)
            for frame, cells in enumerate(values):
                state = {"u": self.stored(cells)}
                if self.is_split:
                    state = dict(zip(self.leaves, np.moveaxis(cells, -1, 0), strict=True))
                if self.gaps == "mask":
                    state = {"u": np.ma.masked_equal(state["u"], junk)}
                scene.write(state, time=6.0 * frame)
            for name in (self.leaves if self.is_split else ["u"]) if said else ():
                scene.annotate(name, **said)
        return scene


def named(shape, layout, dims, said=(), **more):
    dims = tuple(dims.split())
    return Case(shape, layout, dims, {"dims": dims, **dict(said)}, **more)


BOX = {"bounds": {"x": (0, 5), "y": (10, 13)}}
IN_BOX = {"x": np.arange(10) / 2 + 0.25, "y": np.arange(6) / 2 + 10.25}
DEPTH = np.array([0, 0.5, 1.25, 2.5, 4, 6.5])
LAT, LON = np.arange(60.0, 0, -10), np.arange(100.0, 150, 5)
_row, _column = np.mgrid[:6, :10]
SHEARED = {"x": _column + 0.3 * _row, "y": 2 * _row + 0.02 * _column**2}
XY, XYZ = ("x", "y"), ("x", "y", "z")

CASES = {
    "plane": Case((6, 10), "yx", ("y", "x")),
    "line": Case((20,), "x", ("x",)),
    "volume": Case((5, 6, 7), "zyx", ("z", "y", "x")),
    "components first": Case((3, 16, 12), "cyx", ("vector", "y", "x"), components=XYZ),
    "components last": Case((16, 12, 2), "yxc", ("y", "x", "vector"), components=XY),
    "bounds alone": Case((6, 10), "yx", ("y", "x"), BOX, positions=IN_BOX),
    "named y x": named((6, 10), "yx", "y x", BOX, positions=IN_BOX),
    "named x y": named((10, 6), "xy", "x y", BOX, positions=IN_BOX),
    "named volume": named((7, 5, 6), "xzy", "x z y"),
    "named short axis": named((3, 6, 7), "zyx", "z y x"),
    "nodes": named(
        (6, 10),
        "yx",
        "y x",
        BOX | {"centering": "node"},
        positions={"x": np.linspace(0, 5, 10), "y": np.linspace(10, 13, 6)},
    ),
    "falling bounds": named(
        (6, 10, 2),
        "yxc",
        "y x vector",
        {"bounds": {"x": (0, 5), "y": (13, 10)}},
        positions=IN_BOX | {"y": IN_BOX["y"][::-1]},
        components=XY,
    ),
    "components y x": named(
        (2, 10, 6), "cxy", "vector x y", {"components": ["y", "x"]}, components=("y", "x")
    ),
    "upright plane": named((6, 10, 2), "zxc", "z x vector", components=("x", "z")),
    "stretched": named(
        (6, 10),
        "zx",
        "z x",
        {"coordinates": {"z": "height"}, "bounds": {"x": (0, 5)}},
        static={"height": DEPTH},
        positions={"z": DEPTH, "x": IN_BOX["x"]},
    ),
    "static x and y": Case(
        (6, 10), "yx", ("y", "x"), static={"x": LON, "y": DEPTH}, positions={"x": LON, "y": DEPTH}
    ),
    "falling latitude": named(
        (6, 10),
        "yx",
        "lat lon",
        {"coordinates": {"lat": "lat", "lon": "lon"}},
        static={"lat": LAT, "lon": LON},
        positions={"y": LAT, "x": LON},
    ),
    "curvilinear": named(
        (6, 10),
        "yx",
        "j i",
        {"coordinates": {"x": "lon", "y": "lat"}},
        static={"lon": SHEARED["x"], "lat": SHEARED["y"]},
        positions=SHEARED,
    ),
    "separate leaves": Case(
        (10, 6, 2),
        "xyc",
        ("x", "y", "vector"),
        {"dims": XY, **BOX},
        positions=IN_BOX,
        components=XY,
        is_split=True,
    ),
    "channels": named(
        (6, 10, 2),
        "yxc",
        "y x channel",
        {"components": ["prey", "hunter"]},
        components=("prey", "hunter"),
    ),
    "masked array": Case((6, 10), "yx", ("y", "x"), gaps="mask"),
    "fill value": named((10, 6), "xy", "x y", gaps="fill"),
    "valid": named((6, 10), "yx", "y x", BOX, positions=IN_BOX, gaps="valid"),
    "valid vector": named((2, 10, 6), "cxy", "vector x y", components=XY, gaps="valid"),
}


def pytest_generate_tests(metafunc):
    """A test takes every case, or those for which its mark `cases` gives true."""
    if "case" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("cases")
        names = [name for name, case in CASES.items() if not mark or mark.kwargs["where"](case)]
        metafunc.parametrize("case", [CASES[name] for name in names], ids=names)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The folder with a scene for each case."""
    folder = tmp_path_factory.mktemp("cases")
    for number, case in enumerate(CASES.values()):
        case.name = f"case_{number}"
        case.record(folder / case.name)
    return folder


@pytest.fixture
def scene(case, scenes):
    return simlog.Scene.at(scenes / case.name)
