"""PhiFlow 3's objects through scenes and summaries, checked with PhiFlow itself."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from phi import field, geom, math
from phi.field import CenteredGrid, PointCloud, StaggeredGrid
from phi.math import batch, channel, dual, extrapolation, instance, spatial, vec, wrap

import simlog
from simlog.errors import InputError, InputTypeError

FIXTURES = Path(__file__).parents[1] / "fixtures"
BOUNDARIES = {
    "zero": lambda: 0,
    "tenth": lambda: 0.1,
    "vector": lambda: vec(x=0.1, y=-2.0),
    "periodic": lambda: extrapolation.PERIODIC,
    "zero-gradient": lambda: extrapolation.ZERO_GRADIENT,
    "symmetric": lambda: extrapolation.SYMMETRIC,
    "slip": lambda: extrapolation.combine_by_direction(0, extrapolation.ZERO_GRADIENT),
}
LOG_ONLY = {
    "sides": lambda: {"x": extrapolation.PERIODIC, "y-": 0, "y+": extrapolation.ZERO_GRADIENT},
    "inflow": lambda: {"x-": vec(x=0.3, y=0), "x+": extrapolation.ZERO_GRADIENT, "y": 0},
    "antireflect": lambda: extrapolation.ANTIREFLECT,
    "none": lambda: extrapolation.NONE,
}


@pytest.fixture(params=["log", "npz"])
def scene(request, tmp_path):
    with simlog.Scene.create(tmp_path, format=request.param) as scene:
        yield scene


def noise(shape, dtype=np.float64, seed=0):
    return wrap(np.random.default_rng(seed).standard_normal(shape.sizes).astype(dtype), shape)


def grid(staggered=False, boundary=0, bits=64, extra=math.EMPTY_SHAPE):
    """Random values on 6 by 4 cells, with bounds that no float holds exactly."""
    with math.precision(bits):
        make = StaggeredGrid if staggered else CenteredGrid
        blank = make(0, boundary, geom.Box(x=(0.1, 0.7), y=(-1, 2.3)), x=6, y=4)
        if not staggered:
            shape = extra & blank.resolution & channel(vector="x,y")
            return blank.with_values(noise(shape, f"f{bits // 8}"))
        faces = [noise(extra & c.shape, f"f{bits // 8}", 1) for c in blank.values.vector.dual]
        return blank.with_values(math.stack(faces, dual(vector="x,y")))


def assert_same_tensor(actual, expected):
    assert actual.shape.is_uniform == expected.shape.is_uniform
    with math.precision(expected.dtype.precision or 32):
        if not expected.shape.is_uniform:
            along = expected.shape.non_uniform_shape
            for pair in zip(*(math.unstack(t, along) for t in (actual, expected)), strict=True):
                assert_same_tensor(*pair)
            return
        assert set(actual.shape) == set(expected.shape)
        assert actual.dtype == expected.dtype
        order = expected.shape.names
        np.testing.assert_array_equal(actual.numpy(order), expected.numpy(order))


def assert_same_field(actual, expected):
    assert type(actual.geometry) is type(expected.geometry)
    assert actual.is_staggered == expected.is_staggered
    assert actual.boundary == expected.boundary
    assert actual.geometry == expected.geometry
    assert_same_tensor(actual.values, expected.values)


def round_trip(scene, value, template=None):
    scene.write({"state": value})
    return simlog.Scene.at(scene.path).read({"state": template or value}, -1)["state"]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16", "i4", "i8", "bool"])
def test_tensor_keeps_its_dtype_axes_and_labels_whatever_the_current_precision(scene, dtype):
    shape = batch(b=2) & dual(u="p,q") & instance(n=3) & spatial(x=4) & channel(vector="x,y")
    array = (np.random.default_rng(0).standard_normal(shape.sizes) * 9).astype(dtype)
    scene.write(wrap(array, shape))
    np.testing.assert_array_equal(scene.read(), array, strict=True)
    back = scene.read(wrap(0.0))
    assert back.shape == shape
    assert_same_tensor(back, wrap(array, shape))
    assert math.get_precision() == 32


def test_scalar_expanded_and_uneven_tensors_come_back(scene):
    state = {
        "scalar": wrap(np.float64(0.1)),
        "expanded": math.expand(noise(spatial(x=3)), spatial(y=2)),
        "faces": grid(staggered=True).values,
    }
    scene.write(state)
    for name, back in scene.read(state).items():
        assert_same_tensor(back, state[name])
    assert scene.read_array("scalar", 0) == 0.1
    assert scene.read_array("faces.x", 0).shape == (5, 4)


@pytest.mark.parametrize("staggered", [False, True])
def test_grids_come_back_with_each_boundary(scene, staggered):
    boundaries = {**BOUNDARIES, **(LOG_ONLY if scene.format == "log" else {})}
    for boundary in boundaries.values():
        original = grid(staggered, boundary())
        back = round_trip(scene, original, CenteredGrid(0, x=2))
        assert_same_field(back, original)
        assert_same_tensor(back.bounds.pos, original.bounds.pos)
        assert_same_tensor(back.bounds.size, original.bounds.size)


@pytest.mark.parametrize("staggered", [False, True])
def test_single_precision_and_batched_grids_come_back(scene, staggered):
    original = grid(staggered, bits=32, extra=batch(run=3))
    with math.precision(64):
        back = round_trip(scene, original)
    assert_same_field(back, original)


def test_one_and_three_dimensional_staggered_grids_come_back(scene):
    for resolution in (spatial(x=5), spatial(z=3, y=4, x=2)):
        original = StaggeredGrid(lambda points: points * 0.3, 0, resolution=resolution)
        assert_same_field(round_trip(scene, original), original)


def test_bounds_with_a_whole_centre_keep_their_fractional_size(scene):
    bounds = geom.Cuboid(wrap(np.array([1]), channel(vector="x")), vec(x=0.25))
    back = round_trip(scene, CenteredGrid(0, 0, bounds, x=2))
    assert (*back.bounds.lower.numpy(), *back.bounds.upper.numpy()) == (0.75, 1.25)


def test_grid_shows_as_an_annotated_array(scene):
    velocity = StaggeredGrid((1, 2), extrapolation.PERIODIC, geom.Box(x=3, y=(1, 2)), x=6, y=4)
    scene.write({"velocity": velocity})
    np.testing.assert_array_equal(scene.read()["velocity"], np.broadcast_to([1, 2], (7, 5, 2)))
    assert scene.annotations["velocity"] == {
        "dims": ["x", "y", "vector"],
        "bounds": {"x": [0, 3], "y": [1, 2]},
        "boundary": {"type": "periodic"},
    }


def clouds(count):
    points = noise(instance(particles=count) & channel(vector="x,y"))
    with math.precision(64):
        return {
            "points": PointCloud(points, noise(points.shape, seed=1), extrapolation.PERIODIC),
            "spheres": PointCloud(geom.Sphere(points, radius=abs(points.vector["x"])), points * 2),
            "boxes": PointCloud(geom.Cuboid(points, vec(x=0.1, y=0.2), 0.3), points.vector["y"]),
        }


def test_point_clouds_come_back_and_may_change_their_size(scene):
    states = [clouds(5), clouds(3)]
    for state in states:
        scene.write(state)
    for frame, state in enumerate(states):
        for name, back in scene.read(states[0], frame).items():
            assert_same_field(back, state[name])
            assert_same_tensor(back.points, state[name].points)
            assert back.variable_attrs == state[name].variable_attrs
    assert scene.annotations["points.points"] == {"dims": ["particles", "vector"]}
    assert scene.read(frame=1)["spheres"]["radius"].shape == (3,)


def test_cloud_without_points_comes_back(scene):
    empty = PointCloud(noise(instance(particles=0) & channel(vector="x,y")))
    assert round_trip(scene, empty).points.shape.sizes == (0, 2)


def test_shapes_are_stored_also_as_constants(scene):
    @dataclasses.dataclass
    class State:
        smoke: field.Field
        obstacle: geom.Geometry = simlog.struct.constant()
        inlet: geom.Geometry = simlog.struct.constant()

    state = State(grid(), geom.Sphere(x=1, y=2, radius=0.5), geom.Box(x=(0, 1), y=None))
    scene.write(state)
    back = scene.read(State(grid(), geom.Sphere(x=0, y=0, radius=9), geom.Box(x=5, y=5)))
    assert back.obstacle == state.obstacle
    assert back.inlet.upper.numpy().tolist() == [1, np.inf]


def test_template_decides_the_backend_and_traced_values_are_refused(tmp_path):
    # In a process of its own, because PhiFlow's JAX backend turns on 64 bits for good.
    script = """
import sys, pytest, simlog
from phi import field, math
from phiml.backend.jax import JAX

plain = field.StaggeredGrid(lambda points: points / 3, 0, x=3, y=2)
on_jax = math.convert(plain, JAX)
scene = simlog.Scene.create(sys.argv[1])
scene.write(on_jax)
for template, backend in ((on_jax, JAX), (plain, math.NUMPY)):
    back = scene.read(template)
    assert back.values.backend is backend and math.equal(back.values, plain.values)
with pytest.raises(simlog.SimlogError, match="'flow'.*being traced"):
    math.jit_compile(lambda flow: scene.write({"flow": flow}))(on_jax)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_plain_array_fills_a_template_only_if_it_has_its_shape(scene):
    scene.write(np.arange(6.0).reshape(3, 2))
    back = scene.read(CenteredGrid(0, extrapolation.PERIODIC, x=3, y=2))
    assert back.values.x[2].y[1] == 5
    assert back.boundary is extrapolation.PERIODIC
    with pytest.raises(InputTypeError, match="'unnamed'.*types of its axes are unknown"):
        scene.read(CenteredGrid(0, x=2, y=3))


def test_template_of_another_kind_is_refused(scene):
    scene.write({"cloud": clouds(2)["points"], "tensor": noise(spatial(x=3))})
    with pytest.raises(InputTypeError, match="'cloud'.*it is a point cloud"):
        scene.read({"cloud": wrap(0)})
    with pytest.raises(InputTypeError, match="'tensor'.*stored as a tensor"):
        scene.read({"tensor": grid()})


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: CenteredGrid(0, CenteredGrid(1, x=4), x=2), "boundary, a FieldEmbedding"),
        (lambda: CenteredGrid(0, 0, geom.Box(x=wrap([1, 2], batch("b"))), x=2), "bounds vary"),
        (lambda: math.to_format(noise(dual(x=2) & spatial(x=2)), "coo"), "sparse"),
        (lambda: math.layout(["a", "b"], channel("c")), "Python objects"),
    ],
)
def test_what_is_not_plain_data_is_refused_by_name(scene, make, reason):
    with pytest.raises(InputTypeError, match=f"'odd'.*{reason}"):
        scene.write({"fine": 1.0, "odd": make()})
    assert scene.frames == []


@pytest.mark.parametrize("staggered", [False, True])
def test_phiflow_reads_the_grids_of_an_npz_scene(tmp_path, staggered):
    grids = [grid(staggered, boundary()) for boundary in BOUNDARIES.values()]
    with simlog.Scene.create(tmp_path, format="npz") as scene:
        for one in grids:
            scene.write({"Fluid": {"ρ u[0]": one}})
        scene.write_static({"mask": np.ones(3)})
    theirs = field.Scene.at(scene.path)
    assert theirs.frames == tuple(range(len(grids)))
    with math.precision(64):
        for frame, original in enumerate(grids):
            back = theirs.read("Fluid.ρ u[0]", frame=frame)
            assert back.is_staggered == staggered
            assert back.bounds == original.bounds
            assert back.resolution == original.resolution
            assert math.equal(back.values, original.values)
            np.testing.assert_equal(back.boundary.to_dict(), original.boundary.to_dict())
    for file in Path(scene.path).glob("*.npz"):
        with np.load(file, allow_pickle=False) as members:
            assert len(dict(members)) >= 7


def test_file_names_of_grids_are_phiflows(tmp_path):
    names = [
        "T",
        "a b",
        "u[0]",
        "_v._w",
        "x - y",
        "é",
        "".join(map(chr, range(0x3B1, 0x3CA))),
        "ΛΩ",
    ]
    smoke = CenteredGrid(0, x=2)
    theirs = field.Scene.create(str(tmp_path / "theirs"), copy_calling_script=False)
    theirs.write(dict.fromkeys(names, smoke))
    with simlog.Scene.create(tmp_path / "ours", format="npz") as scene:
        scene.write(dict.fromkeys(names, smoke))
    ours, expected = ({f.name for f in Path(s.path).glob("*.npz")} for s in (scene, theirs))
    assert ours == expected


def test_boundary_that_phiflow_reads_only_from_a_pickle_is_refused_in_npz(tmp_path):
    scene = simlog.Scene.create(tmp_path, format="npz")
    with pytest.raises(InputError, match="'flow.velocity'.*side to side.*format='log'"):
        scene.write({"flow": {"smoke": grid(), "velocity": grid(True, LOG_ONLY["sides"]())}})
    assert not list(Path(scene.path).rglob("*.npz"))


def test_phiflow1_format_refuses_named_axes(tmp_path):
    with pytest.raises(InputError, match="'smoke'.*format='npz'"):
        simlog.Scene.create(tmp_path, format="phiflow1").write({"smoke": grid()})


def test_each_frame_of_phiflows_own_scene_is_read_with_its_own_bounds_and_boundary(tmp_path):
    theirs = field.Scene.create(str(tmp_path), copy_calling_script=False)
    boundaries = [BOUNDARIES["vector"], LOG_ONLY["sides"], LOG_ONLY["inflow"], lambda: 0.1]
    grids = [
        grid(True, boundary(), bits=32).shifted(vec(x=frame, y=0))
        for frame, boundary in enumerate(boundaries)
    ]
    for frame, one in enumerate(grids):
        theirs.write(velocity=one, frame=frame)
    scene = simlog.Scene.at(theirs.path)
    for frame, one in enumerate(grids):
        assert_same_field(scene.read({"velocity": grids[0]}, frame)["velocity"], one)


@pytest.mark.parametrize("version", ["2.5.4", "3.4.0"])
def test_template_reads_released_versions_as_phiflow_3_does(version):
    scene = simlog.Scene.at(FIXTURES / f"phiflow-{version}/smoke/sim_000000")
    state = scene.read({"smoke": grid(), "velocity": grid()}, 3)
    for name, actual in state.items():
        assert_same_field(actual, field.read(f"{scene.path}/{name}_000003.npz"))


def test_phiflow_1_grid_is_not_guessed_into_a_template():
    scene = simlog.Scene.at(FIXTURES / "phiflow-1.5.1/smoke/sim_000000")
    template = wrap(np.zeros((16, 12, 1)), spatial("x,y"), channel("vector"))
    with pytest.raises(InputTypeError, match="Read it as an array"):
        scene.read({"density": template})


def test_summaries_show_each_object_in_the_form_that_suits_it(tmp_path):
    state = {
        "energy": wrap(np.float64(0.1)),
        "smoke": grid().vector["x"],
        "velocity": grid(staggered=True),
        "cloud": clouds(9)["points"],
        "profile": noise(instance(samples=20)),
    }
    with simlog.SummaryWriter(tmp_path) as writer:
        writer.log(state, 3)
    reader = simlog.EventReader(tmp_path)
    assert [(one.step, one.value) for one in reader.scalars("energy")] == [(3, pytest.approx(0.1))]
    assert [one.step for one in reader.images("smoke") + reader.images("velocity")] == [3, 3]
    assert [one.step for one in reader.histograms("profile")] == [3]
    assert [one.step for one in reader.points("cloud/points")] == [3]


def test_tensors_serve_as_times_and_properties(scene):
    scene.write(1.0, time=wrap(np.float64(0.1)))
    scene.put_properties(gravity=vec(x=0, y=-2))
    assert (scene.times, scene.properties) == ([0.1], {"gravity": [0, -2]})


@pytest.mark.parametrize("boundary", [0, extrapolation.PERIODIC])
def test_summaries_draw_a_staggered_grid_as_phiflow_centres_it(tmp_path, boundary):
    math.seed(0)
    faces = StaggeredGrid(field.Noise(), boundary, x=8, y=6)
    with simlog.SummaryWriter(tmp_path) as writer:
        writer.field("wanted", faces.at_centers().numpy("y,x,vector"), 0)
        writer.field("field", faces, 0)
        writer.log({"log": faces}, 0)
    wanted, *others = (
        simlog.EventReader(tmp_path).images(tag)[0].pixels() for tag in ("wanted", "field", "log")
    )
    for pixels in others:
        np.testing.assert_allclose(pixels, wanted, atol=3)


def test_objects_whose_axes_have_names_are_not_split_into_frames(tmp_path):
    with simlog.Scene.create(tmp_path) as scene:
        with pytest.raises(InputTypeError, match="write_frames cannot split 'u'.*axes have names"):
            scene.write_frames({"u": CenteredGrid(0, x=4, y=4)})
        assert scene.frames == []
