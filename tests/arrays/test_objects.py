"""The objects of real libraries come back as themselves, by those libraries' own comparisons."""

import argparse
import collections
import dataclasses
import datetime as dt
import enum
import functools
import random
import types
import warnings
import zoneinfo
from pathlib import Path, PurePosixPath

import ase.build
import astropy.constants
import astropy.coordinates
import astropy.units as au
import attrs
import dask.array as da
import dateutil.tz
import meshio
import mujoco
import numpy as np
import pandas as pd
import pde
import pint
import pydantic
import pytest
import skfem
import unyt
import warp as wp
import xarray as xr
from ase import constraints as fix
from ase.calculators.singlepoint import SinglePointCalculator
from ase.spacegroup import crystal
from scipy import sparse
from skfem.generic_utils import OrientedBoundary

from simlog import EventReader, Scene, SummaryWriter, struct
from simlog.errors import SimlogError

Q = pint.UnitRegistry().Quantity

Phase = enum.Enum("Phase", "SOLID LIQUID")
Level = enum.IntEnum("Level", "LOW HIGH")
Side = enum.StrEnum("Side", {"LEFT": "x", "RIGHT": "step"})
Wall = enum.Flag("Wall", "TOP BOTTOM")
BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
MODEL = mujoco.MjModel.from_xml_string(
    """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
    <body pos="0 0 .12"><freejoint/><geom size=".1"/></body></worldbody></mujoco>"""
)


@attrs.define
class Slotted:
    x: np.ndarray
    _count: int

    @functools.cached_property
    def total(self):
        return self.x.sum()


@attrs.frozen(cache_hash=True)
class Frozen:
    n: int


class Model(pydantic.BaseModel, frozen=True, extra="allow"):
    n: int
    when: dt.date
    _seen: list = pydantic.PrivateAttr(default_factory=list)

    @functools.cached_property
    def total(self):
        return 2 * self.n


class Wrapper:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class Packed:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def noise(n, *shape):
    return np.random.default_rng(n).random(shape or (3 + n,))


def used(obj, *names):
    """With what it computes on demand."""
    for name in names:
        getattr(obj, name)
    return obj


def model(n):
    made = used(Model(n=n, when=dt.date(2000, 1, 1 + n), more=n), "total")
    made._seen += [n] * n
    return made


def drawn(stream):
    stream.gauss() if isinstance(stream, random.Random) else stream.normal()  # One is kept back.
    return stream


def table(n):
    rows = np.arange(3 + n)
    words = [f"é{k}" for k in rows]
    return pd.DataFrame(
        {
            "x": noise(n),
            "index": rows.astype("i2"),
            "word": words,
            "gaps": [None, *words[1:]],
            "mixed": pd.Series([1.5, None, *words[2:]], dtype=object),
            "objects": pd.Series(words, dtype=object),
            "count": pd.array([None, *(2**60 + rows[1:]).tolist()], "Int64"),
            "flag": pd.array([None, *(rows[1:] > 1)], "boolean"),
            "kind": pd.Categorical(words, words[::-1], ordered=True),
            "when": pd.date_range("2024-03-30", periods=len(rows), tz=BERLIN),
            "naive": pd.date_range("2024-03-30", periods=len(rows), unit="s"),
            "month": pd.period_range("2024-01", periods=len(rows), freq="M"),
            "bin": pd.cut(rows, 2),
            "lag": pd.to_timedelta(rows, "s"),
        }
    )


def field(n):
    coords = {"y": np.linspace(0, 1, 3 + n), "x": ("x", [1.0, 2, 4], {"units": "m"}), "time": n}
    attrs = {"units": "K", "range": np.array([0, n])}
    return xr.DataArray(noise(n, 3 + n, 3), coords, ("y", "x"), f"T{n}", attrs)


def dataset(n):
    data = {"heat": field(n), "mean": 1.0 + n, "name": ("x", np.array(["a", "b", "c" * n], object))}
    return xr.Dataset(data, {"area": (("y", "x"), noise(n, 3 + n, 3))}, {"run": n, "by": "me"})


def slab(n):
    atoms = ase.build.fcc111("Cu", (2, 2, 2 + n), vacuum=5)
    if n:
        atoms.set_momenta(noise(n, len(atoms), 3))
        atoms.constraints = [fix.FixAtoms([0, 1]), fix.FixedPlane(2, [1, 2, 3]), fix.FixCom()]
        atoms.constraints += [fix.FixBondLength(4, 5), fix.Hookean(6, 7, 2.0, 3.0)]
        atoms.constraints += [fix.FixInternals(bonds=[(None, [8, 9])])]
        atoms.set_positions(atoms.positions + 0.01 * noise(n, len(atoms), 3))
    return atoms


def computed(n):
    atoms = crystal("Al", [(0, 0, 0)], spacegroup=225, cellpar=4 + n)
    atoms.calc = SinglePointCalculator(atoms, energy=1.0 + n, forces=noise(n, 4, 3))
    return atoms


def stepped(n):
    data = mujoco.MjData(MODEL)
    data.qvel[:] = n
    mujoco.mj_step(MODEL, data, 50 * n + 1)
    return data


def grid(n):
    return pde.CartesianGrid([(0, 1), (0.1, 0.7 + n)], (3 + n, 4), periodic=[True, False])


def mixed_mesh(n):
    cells = [("line", [[0, 1]]), ("triangle", [[0, 1, 2]] * (1 + n)), ("line", [[1, 2]])]
    data = {"p": [noise(n, len(block)) for _, block in cells]}
    sets = {"point_sets": {"a": np.arange(n)}, "cell_sets": {"b": [[0], None, np.arange(n)]}}
    return meshio.Mesh(noise(n, 3 + n, 2), cells, {"u": noise(n)}, data, **(sets if n else {}))


def adapted(n):
    mesh = skfem.MeshTri().refined(1)
    if n:
        mesh = mesh.refined([0, 3]).with_subdomains({"low": lambda x: x[1] < 0.5})
        mesh = mesh.with_boundaries({"left": lambda x: x[0] == 0})
        mesh.boundaries["inner"] = OrientedBoundary([1, 2], [0, 1])
    return used(mesh, "facets", "f2t", "dofs")


# Each makes the template from 0, and what is written from 1.
MAKERS = {
    "attrs": lambda n: used(Slotted(noise(n), n), "total"),
    "frozen attrs": lambda n: Frozen(n) if hash(Frozen(n)) else None,
    "pydantic": model,
    "namespace": lambda n: types.SimpleNamespace(u=noise(n), phase=Phase(n + 1)),
    "arguments": lambda n: argparse.Namespace(rate=0.5 * n, out=Path(f"run{n}")),
    "deque": lambda n: collections.deque([Frozen(k) for k in range(1 + 2 * n)], 3),
    "empty deque": lambda n: collections.deque([noise(k) for k in range(2 * n)]),
    "enum": lambda n: Phase(n + 1),
    "int enum": lambda n: Level(n + 1),
    "str enum": lambda n: list(Side)[n],
    "flags": lambda n: Wall(3 * n),
    "datetime": lambda n: dt.datetime(1 + 9998 * n, 1, 2, 3, 4, 5, 6),
    "repeated hour": lambda n: dt.datetime(2024, 10, 27, 2, 30, fold=n, tzinfo=BERLIN),
    "offset": lambda n: dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=n))),
    "other zone": lambda n: dt.datetime(2024, 1 + 6 * n, 1, tzinfo=dateutil.tz.gettz("CET")),
    "date": lambda n: dt.date(2024, 2, 28 + n),
    "time": lambda n: dt.time(n, 2, 3, 4, dt.UTC),
    "timedelta": lambda n: dt.timedelta(-n, 1, 2),
    "path": lambda n: Path(f"runs/é {n}"),
    "pure path": lambda n: PurePosixPath(f"/{n}"),
    "Random": lambda n: drawn(random.Random(n)),
    "RandomState": lambda n: drawn(np.random.RandomState(n)),
    "RandomState of PCG": lambda n: drawn(np.random.RandomState(np.random.PCG64(n))),
    "masked": lambda n: np.ma.MaskedArray(noise(n), noise(n) > 0.6, fill_value=n, hard_mask=n > 0),
    "unmasked": lambda n: np.ma.MaskedArray(np.arange(2 + n, dtype="i1")),
    "masked records": lambda n: np.ma.array([(n, 2.0)], "i4,f8", mask=[(n, 0)]),
    **{
        cls: lambda n, cls=cls: getattr(sparse, cls)(np.triu(noise(n, 2 + 2 * n, 4)))
        for cls in [f"{one}_array" for one in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")]
        + ["csr_matrix"]
    },
    "table": table,
    "table by levels": lambda n: table(n)[["x", "kind", "when"]].set_index(["kind", "when"]),
    "table by numbers": lambda n: pd.DataFrame(noise(n, 4, 3), columns=[n, 2, 2]).iloc[1::2],
    "table of statistics": lambda n: table(n).groupby("word").agg({"x": ["min", "max"]}),
    "empty table": lambda n: pd.DataFrame(index=range(n)),
    "series": lambda n: pd.Series(noise(n), pd.date_range("2020", periods=3 + n), name=("a", n)),
    "row": lambda n: pd.DataFrame({"x": noise(n)}, pd.date_range("2020", periods=3 + n)).iloc[n],
    "table of dates": lambda n: pd.DataFrame(
        {"day": [dt.date(2024, 2, 28 + n), pd.NaT], "file": [Path(f"{n}.h5"), None]}, dtype=object
    ),
    "zone with another's name": lambda n: pd.Series(
        pd.date_range("2020", periods=2 + n, tz=dt.timezone(dt.timedelta(hours=2), "CET"))
    ),
    "index": lambda n: pd.Index(["a", "b"][n:], name="letter"),
    "categorical": lambda n: pd.Categorical([1, 2, n]),
    "timestamp": lambda n: pd.Timestamp(10**18 + n, tz="UTC"),
    "pandas timedelta": lambda n: pd.Timedelta(n, "ns"),
    "DataArray": field,
    "bare DataArray": lambda n: xr.DataArray(noise(n)),
    "lazy DataArray": lambda n: field(n).chunk(),
    "DataArray of pint": lambda n: xr.DataArray(Q(noise(n), "km")),
    "DataArray of astropy": lambda n: xr.DataArray(noise(n) * au.km, name=("a", n)),
    "DataArray of unyt": lambda n: xr.DataArray(noise(n) * unyt.km),
    "DataArray with dates": lambda n: field(n).assign_attrs(
        made=dt.datetime(2024, 1 + 6 * n, 1, tzinfo=BERLIN), by=[Path("a"), dt.timedelta(n)]
    ),
    "DataArray by another index": lambda n: (
        field(n).assign_coords(probe=("x", [7, 8, 9])).drop_indexes("x").set_xindex("probe")
    ),
    "Dataset": dataset,
    "DataTree": lambda n: xr.DataTree(dataset(n), {"a": xr.DataTree(xr.Dataset({"v": n}))}),
    "warp": lambda n: wp.array(noise(n), wp.float32, device="cpu"),
    "warp vectors": lambda n: wp.array(noise(n, 2 + n, 3), wp.vec3, device="cpu"),
    "dask": lambda n: da.from_array(noise(n, 4, 4), 2) + 1,
    "__array__": lambda n: Wrapper(noise(n)),
    "DLPack": lambda n: Packed(noise(n)),
    "pint": lambda n: Q(noise(n), ["m", "km / h"][n]),
    "pint number": lambda n: Q(20 + n, ["K", "degC"][n]),
    "pint root": lambda n: Q(8.0, "m") ** (n / 3),
    "unyt": lambda n: unyt.unyt_array(noise(n).astype("f4"), ["g", "Msun / kpc**3"][n]),
    "unyt number": lambda n: unyt.unyt_quantity(n, "ms"),
    "astropy": lambda n: noise(n) * [au.m, au.Unit(np.pi * au.erg / au.s)][n],
    "astropy integers": lambda n: au.Quantity([n], "ct", dtype="i4"),
    "astropy angle": lambda n: astropy.coordinates.Longitude(-n, "deg", wrap_angle="180d"),
    "astropy magnitude": lambda n: n * au.ABmag,
    "astropy constant": lambda n: astropy.constants.G,
    "astropy place": lambda n: astropy.coordinates.EarthLocation(n, 2, 3, unit="m"),
    "Atoms": slab,
    "Atoms with results": computed,
    "MjData": stepped,
    "scalar field": lambda n: pde.ScalarField(grid(n), noise(n, 3 + n, 4), label=f"c{n}"),
    "polar field": lambda n: pde.VectorField(pde.PolarSymGrid((1, 2), 3 + n), noise(n, 2, 3 + n)),
    "tensor field": lambda n: pde.Tensor2Field(grid(n), 1j * noise(n, 2, 2, 3 + n, 4)),
    "fields": lambda n: pde.FieldCollection(
        {"u": pde.ScalarField(grid(n), n), "v": pde.VectorField(grid(n), 2 * n)}, label="both"
    ),
    "meshio": mixed_mesh,
    "meshio of unlike blocks": lambda n: meshio.Mesh(
        noise(n, 6, 2),
        [("triangle6", [range(6)]), ("triangle6", np.zeros((n, 6), "i4")), ("quad", [range(4)])],
        cell_data={"p": [[1], noise(n, n), [2.5]]},
    ),
    "skfem": adapted,
    "skfem quadratic": lambda n: skfem.MeshTri2.init_circle(n),
    "skfem hexahedra": lambda n: used(skfem.MeshHex().refined(n), "edges"),
}


def essence(value):
    """All that tells one object from another, in a form that NumPy's testing can compare."""
    if isinstance(value, dict):
        return {key: essence(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [essence(one) for one in value]
    for cls, parts in ESSENCES.items():
        if isinstance(value, cls):
            return type(value), essence(parts(value))
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, value.tobytes()
    is_constraint = type(value).__module__.startswith("ase.constraints")
    return type(value), essence(vars(value)) if is_constraint else value


ESSENCES = {
    Slotted: lambda one: (one.x, one._count, one.total),
    Frozen: lambda one: (one.n, hash(one)),
    Model: lambda one: (one.model_dump(), one._seen, one.total),
    (types.SimpleNamespace, argparse.Namespace, Wrapper, Packed): vars,
    (meshio.Mesh, meshio.CellBlock): vars,
    collections.deque: lambda one: (list(one), one.maxlen),
    pd.Timestamp: repr,
    (dt.datetime, dt.time): lambda one: (one.isoformat(), one.fold, repr(one.tzinfo)),
    random.Random: lambda one: one.getstate(),
    np.random.RandomState: lambda one: one.get_state(legacy=False),
    np.ma.MaskedArray: lambda a: (a.data, np.ma.getmaskarray(a), a.filled(), a.hardmask),
    (sparse.sparray, sparse.spmatrix): lambda one: (one.toarray(), one.nnz),
    wp.array: lambda one: (one.numpy(), one.dtype),
    da.Array: lambda one: (one.compute(), one.chunks),
    Q: lambda one: (one.magnitude, one.units),
    unyt.unyt_array: lambda one: (one.d, one.units),
    au.Quantity: lambda one: (one.value, one.unit, repr(one)),
    ase.Atoms: lambda one: (one.todict(), one.calc and one.calc.results),
    mujoco.MjData: lambda one: (one.time, one.qpos, one.qvel, one.qacc_warmstart, one.xpos),
    pde.FieldCollection: lambda one: (list(one), one.label),
    pde.fields.base.FieldBase: lambda one: (one.data, one.grid, one.label),
    skfem.Mesh: lambda one: (one.p, one.t, one.facets, one.f2t, one.boundaries, one.subdomains),
    OrientedBoundary: lambda one: (np.asarray(one), one.ori),
}


def assert_alike(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, pd.DataFrame):
        pd.testing.assert_frame_equal(got, wanted, check_exact=True, check_index_type=True)
    elif isinstance(wanted, pd.Series):
        pd.testing.assert_series_equal(got, wanted, check_exact=True, check_index_type=True)
    elif isinstance(wanted, pd.Index):
        pd.testing.assert_index_equal(got, wanted, exact=True)
    elif isinstance(wanted, pd.Categorical):
        pd.testing.assert_extension_array_equal(got, wanted)
    elif isinstance(wanted, xr.DataArray | xr.Dataset | xr.DataTree):
        xr.testing.assert_identical(got, wanted)
        assert not isinstance(wanted, xr.DataArray) or type(got.data) is type(wanted.data)
    else:
        assert essence(got) == essence(wanted)


def is_plain(value):
    if type(value) in (dict, list, tuple):
        return all(map(is_plain, value.values() if type(value) is dict else value))
    return type(value) in (np.ndarray, int, float, bool, str, bytes, type(None)) or isinstance(
        value, np.generic
    )


@dataclasses.dataclass
class Holder:
    u: np.ndarray
    fixed: object = struct.constant(None)


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


@pytest.fixture(autouse=True)
def no_warning_of_simlogs():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning)
        yield


@pytest.mark.parametrize("format", ["log", "npz"])
def test_an_object_comes_back_as_itself_and_its_template_stays(tmp_path, make, format):
    written, template = make(1), make(0)
    with Scene.create(tmp_path, format=format) as scene:
        scene.write({"x": written, "step": 1})
        scene.write(written)
    scene = Scene.at(scene.path)
    assert_alike(scene.read({"x": template, "step": 0}, strict=True)["x"], make(1))
    assert_alike(scene.read(template, 1, strict=True), make(1))
    assert is_plain(scene.read())
    assert_alike(template, make(0))
    assert_alike(written, make(1))


def test_an_object_can_be_static_or_constant_or_written_in_the_background(tmp_path, make):
    with Scene.create(tmp_path, background=True) as scene:
        scene.write_static({"static": make(1)})
        written = [make(0), make(1)]
        has_unit = hasattr(written[0], "units") or hasattr(written[0], "unit")
        for n in [1] * 5 if has_unit else [0, 0, 0, 1, 1]:  # A leaf stays one quantity.
            scene.write({"x": written[n], "h": Holder(np.ones(2), written[n])})
    template = {"static": written[0], "x": written[0], "h": Holder(None, written[0])}
    state = Scene.at(scene.path).read(template, -1)
    assert_alike(state["static"], written[1])
    assert_alike(state["x"], written[1])
    if not isinstance(written[0], PurePosixPath | argparse.Namespace):
        assert_alike(state["h"].fixed, written[1])


def test_an_object_is_resumed_also_as_an_extra_item(resume, make):
    written = make(1)
    state = resume({"x": written, "all": [written] * 2}, {"x": make(0), "all": [make(0)]})
    for one in (state["x"], *state["all"]):
        assert_alike(one, written)


def test_struct_functions_still_take_it_for_a_leaf(make):
    value = make(1)
    if not isinstance(value, xr.Dataset | xr.DataTree | skfem.Mesh | dict):
        assert struct.flatten([value])[0] is value


@pytest.mark.parametrize(
    ("value", "template"),
    [
        (pd.NaT, pd.Timestamp(0)),
        (pd.Timedelta(3), pd.NaT),
        (pd.Period("2020-03"), pd.Period("1999")),
        (dt.datetime.min.replace(tzinfo=BERLIN), dt.datetime.max),
        (2 * au.imperial.ft, 1 * au.m),
    ],
)
def test_a_scalar_is_not_bound_to_its_templates_sort(through_a_scene, value, template):
    assert repr(through_a_scene({"x": value}, {"x": template})["x"]) == repr(value)


def test_a_unit_of_another_size_in_the_templates_registry_is_refused(through_a_scene):
    def state(metres):
        registry = unyt.UnitRegistry()
        registry.add("code_length", metres, unyt.dimensions.length)
        return {"x": unyt.unyt_quantity(2.0, "code_length", registry=registry)}

    assert through_a_scene(state(3.0), state(3.0))["x"].to_value("m") == 6
    with pytest.raises(SimlogError, match=r"one code_length is 3\.0 .* and 5\.0"):
        through_a_scene(state(3.0), state(5.0))


def test_a_unit_is_not_parsed_by_another_library(through_a_scene):
    with pytest.raises(SimlogError, match="'ct' is spelt for astropy"):
        through_a_scene({"x": 2 * au.count}, {"x": Q(1, "count")})


@pytest.mark.parametrize(
    "freq", [pd.DateOffset(months=1, days=1), pd.offsets.CDay(holidays=["2020-01-02"])]
)
def test_a_frequency_that_has_no_name_is_pointed_out(through_a_scene, freq):
    index = pd.date_range("2020-01-01", periods=3, freq=freq)
    with pytest.warns(UserWarning, match="not its frequency"):
        assert through_a_scene({"x": index}, {"x": index})["x"].equals(index)


def test_a_zone_that_pandas_could_not_read_back_is_refused_when_written(tmp_path):
    index = pd.date_range("2020", periods=2, tz=dateutil.tz.gettz("Europe/Berlin"))
    with Scene.create(tmp_path) as scene, pytest.raises(SimlogError, match=r"'x'.*tz_convert"):
        scene.checkpoint({"x": index})


def test_a_masked_time_is_refused(tmp_path):
    with Scene.create(tmp_path) as scene:
        with pytest.raises(SimlogError, match="masked"):
            scene.write(1, time=np.ma.masked)
        with pytest.raises(SimlogError, match="masked"):
            scene.write_frames(np.ones(2), times=np.ma.array([1.0, 2.0], mask=[0, 1]))
        scene.write_frames(np.ones(2), times=np.ma.array([1.0, 2.0]))
    assert scene.times == [1, 2]


def test_a_summary_shows_falling_coordinates_rising(tmp_path):
    rising = xr.DataArray(noise(1, 4, 5), {"y": np.arange(4), "x": np.arange(5)})
    with SummaryWriter(tmp_path) as writer:
        writer.log({"a": rising, "b": rising[::-1, ::-1]}, 0)
    a, b = (EventReader(tmp_path).images(tag)[0].pixels() for tag in "ab")
    assert np.array_equal(a, b)


@attrs.define
class Force:
    strength: object

    def __call__(self, x):
        return x


class Counter:
    def __call__(self):
        pass

    def state_dict(self):
        return {"calls": 1}

    def load_state_dict(self, state):
        pass


def test_a_callable_that_a_scene_took_for_a_function_comes_from_the_template(through_a_scene):
    force, counter = Force(2.0), Counter()
    assert through_a_scene({"f": abs, "u": 1}, {"f": force, "u": 0}) == {"f": force, "u": 1}
    with pytest.warns(UserWarning, match="no state for 'in.f'"):
        assert through_a_scene({"in": {"f": abs}}, {"in": {"f": counter}})["in"]["f"] is counter
    with pytest.raises(SimlogError, match=r"no leaf 'f\.strength'"):
        through_a_scene({"u": 1}, {"f": force, "u": 0})


def test_a_callable_that_cannot_be_stored_is_refused(through_a_scene):
    state = {"f": Force({1}), "u": 1}
    with pytest.raises(SimlogError, match=r"'f\.strength': a set"):
        through_a_scene(state)


def test_a_constant_dataset_that_a_scene_left_out_comes_from_the_template(through_a_scene):
    template = Holder(None, dataset(0))
    assert through_a_scene(Holder(np.ones(2), {"heat": abs}), template).fixed is template.fixed
