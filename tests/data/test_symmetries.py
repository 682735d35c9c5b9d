"""Crops and symmetries, tested by physics: what holds between the leaves still holds afterwards."""

import itertools
import warnings

import ml_dtypes
import numpy as np
import pytest

from simlog import BatchReader, Dataset, Scene
from simlog.data import Flip, NormalizedStream, Roll, Rotate90, StaticStream
from simlog.errors import InputError, InputTypeError, SimlogError
from simlog.scene import store_of

ALL = [Flip(), Rotate90(), Roll()]


@pytest.fixture
def make(tmp_path):
    """One scene. Each leaf is (values, annotation), and a second frame has twice the values."""

    def record(static=(), options=(), **leaves):
        with Scene.create(tmp_path, **dict(options)) as scene:
            scene.write_static({name: leaves[name][0] for name in static})
            moving = {name: one for name, (one, _) in leaves.items() if name not in static}
            scene.write(moving)
            scene.write({name: one + one for name, one in moving.items()})
            for name, (_, about) in leaves.items():
                scene.annotate(name, **about)
        return Dataset(scene)

    return record


def examples(reader, count=40):
    for epoch in range(count):
        reader.set_epoch(epoch)
        yield reader[0]


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def d(field, axis):
    return np.roll(field, -1, axis) - np.roll(field, 1, axis)


def physics(u, p):
    """From u[i, x, y(, z)] and p[x, y(, z)], by periodic central differences."""
    gradient = np.array([[d(part, j) for j in range(len(u))] for part in u])
    spin = gradient[1, 0] - gradient[0, 1]
    if len(u) == 3:
        spin = np.array([gradient[2, 1] - gradient[1, 2], gradient[0, 2] - gradient[2, 0], spin])
    force = np.array([d(p, j) for j in range(len(u))])
    return {"u": u, "p": p, "gradient": gradient, "spin": spin, "force": force}


class Storage:
    """One way to order a field's axes and components, and the way back."""

    def __init__(self, rng, count, rank):
        self.rank, self.entries = rank, rng.permutation(count)
        self.names = ["vector", "vector2"][:rank] + list("xyz"[:count])
        vectors, space = list(range(rank)), (rank + rng.permutation(count)).tolist()
        self.order = vectors + space if rng.integers(2) else space + vectors
        self.about = {"dims": [self.names[axis] for axis in self.order], "boundary": "periodic"}
        if rank:
            self.about["components"] = ["xyz"[n] for n in self.entries]

    def stored(self, field):
        for axis in range(self.rank):
            field = field.take(self.entries, axis)
        return field.transpose(self.order)

    def plain(self, field):
        field = field.transpose(np.argsort(self.order))
        for axis in range(self.rank):
            field = field.take(np.argsort(self.entries), axis)
        return field


@pytest.mark.parametrize("crop", [None, 5])
@pytest.mark.parametrize(("count", "seed"), list(itertools.product([2, 3], range(4))))
def test_derivatives_of_the_moved_fields_are_the_moved_derivatives(make, count, seed, crop):
    rng, grid = np.random.default_rng(seed), [7] * count
    fields = physics(noise(count, *grid), noise(*grid))
    ways = {name: Storage(rng, count, one.ndim - count) for name, one in fields.items()}
    ways["spin"].about["pseudo"] = True
    leaves = {name: (way.stored(fields[name]), way.about) for name, way in ways.items()}
    dataset = make(["p", "force"], {"format": ["log", "npz"][seed == 3]}, **leaves)
    wanted = {name: name for name in fields} | {"p": StaticStream("p")}
    reader = BatchReader(dataset, wanted, frames=2, crop=crop, augment=ALL)
    inner = (..., *[slice(1, -1) if crop else slice(None)] * count)
    for example in examples(reader):
        np.testing.assert_array_equal(example["u"][1], 2 * example["u"][0])
        got = {n: ways[n].plain(one if n == "p" else one[0]) for n, one in example.items()}
        assert got["p"].shape == (crop or 7,) * count
        for name, field in physics(got["u"], got["p"]).items():
            np.testing.assert_allclose(got[name][inner], field[inner], atol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    ("dims", "augment", "outcomes"),
    [
        ("x", [Flip()], 2),
        ("yx", [Flip("x")], 2),
        ("yx", [Flip()], 4),
        ("yx", [Rotate90()], 4),
        ("yx", [Rotate90(), Flip("x")], 8),
        ("yx", [Roll()], 16),
        ("yx", [Roll("y")], 4),
        ("zyx", [Rotate90()], 24),
        ("zyx", [Rotate90(axes="xy")], 4),
        ("zyx", [Flip(), Rotate90()], 48),
    ],
)
def test_every_member_of_the_group_is_drawn(make, dims, augment, outcomes):
    dataset = make(p=(noise(*[4] * len(dims)), {"dims": dims, "boundary": "periodic"}))
    reader = BatchReader(dataset, "p", augment=augment)
    assert len({one.tobytes() for one in examples(reader, 12 * outcomes)}) == outcomes


def test_named_axes_alone_are_mirrored_and_turns_are_no_mirror_images(make):
    p = noise(4, 4)
    dataset = make(p=(p, {"dims": "yx"}))
    seen = {one.tobytes() for one in examples(BatchReader(dataset, "p", augment=Flip("x")))}
    assert seen == {p.tobytes(), p[:, ::-1].tobytes()}
    seen = {one.tobytes() for one in examples(BatchReader(dataset, "p", augment=Rotate90()))}
    assert seen == {np.rot90(p, k).tobytes() for k in range(4)}


def test_components_in_channels_and_in_leaves_of_their_own(make):
    fields = physics(noise(2, 6, 6), noise(6, 6))
    p, (fx, fy), xy = fields["p"], fields["force"], {"dims": "xy"}
    hessian = [d(fx, 0), d(fx, 1), d(fy, 1)]
    labels = ["f_y", "density", "f_x", "s_xx", "s_xy", "s_yy"]
    dataset = make(
        packed=(np.array([fy, p, fx, *hessian]), {"dims": "cxy", "components": labels}),
        species=(np.array([p, p]), {"dims": "cxy"}),
        Vx=(fx, xy),
        Vy=(fy, xy),
        ix=(p, xy),
    )
    reader = BatchReader(dataset, ["packed", "species", "Vy", "ix"], augment=ALL[:2])
    for (fy, p, fx, *hessian), species, vy, ix in examples(reader):
        np.testing.assert_allclose([fx, fy, vy], [d(p, 0), d(p, 1), d(p, 1)])
        np.testing.assert_allclose(hessian, [d(fx, 0), d(fx, 1), d(fy, 1)], atol=1e-12)
        np.testing.assert_array_equal([*species, ix], [p] * 3)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i4", "i8", "c8", "bfloat16"])
@pytest.mark.parametrize("components", [(2,), (3,), (2, 2), (3, 3), (4,), (8,), (16,)])
def test_signs_change_rightly_whatever_the_size_of_a_cell(make, dtype, components):
    values = (9 * noise(8, 8, *components)).astype(getattr(ml_dtypes, dtype, dtype))
    about = {"dims": ["x", "y", "vector", "vector2"][: values.ndim]}
    signs = np.r_[-1, np.ones(components[0] - 1)]
    if components[0] > 3:
        about["components"] = ["u_x", *(f"tracer{n}" for n in range(components[0] - 1))]
    signs = np.outer(signs, signs) if len(components) == 2 else signs
    reader = BatchReader(make(u=(values, about)), "u", augment=[Flip("x")])
    mirrored = [one for one in examples(reader, 8) if not np.array_equal(one, values)]
    np.testing.assert_array_equal(mirrored[0].astype(complex), values[::-1].astype(complex) * signs)


@pytest.mark.parametrize("falling", ["x", "y", "xy"])
@pytest.mark.parametrize("by_bounds", [False, True])
def test_axes_whose_coordinates_fall(make, falling, by_bounds):
    sx, sy = (-1 if dim in falling else 1 for dim in "xy")

    def curl(u):
        return sx * d(u[..., 1], 0) - sy * d(u[..., 0], 1)

    grid = {"bounds": [(0, 6)[::sx], (0, 6)[::sy]]} if by_bounds else {}
    axes = {dim: (s * (np.arange(6) - 2.5), {"dims": dim}) for dim, s in (("x", sx), ("y", sy))}
    axes = {} if by_bounds else axes
    dataset = make(axes, u=(V, VECTOR | grid), w=(curl(V), XY | grid | {"pseudo": True}), **axes)
    for u, w, *places in examples(BatchReader(dataset, ["u", "w", *axes], augment=ALL[:2])):
        np.testing.assert_allclose(curl(u), w)
        np.testing.assert_array_equal(places, [one for one, _ in axes.values()])


@pytest.mark.parametrize(
    ("names", "dims", "vectors"),
    [
        (["velocityX", "velocityY"], "xy", None),
        (["Vx", "Vy"], ["X", "Y"], None),
        (["u_row", "u_col"], ["row", "col"], None),
        (["u", "v"], "xy", [{"x": "u", "y": "v"}]),
        (["east", "north"], ["row", "col"], {"col": "north", "row": "east"}),
    ],
)
def test_a_leaf_for_each_component(make, names, dims, vectors):
    said = {"dims": dims}
    dataset = make(p=(P, said), **{name: (d(P, n), said) for n, name in enumerate(names)})
    with warnings.catch_warnings(action="error"):
        reader = BatchReader(dataset, ["p", *names], augment=ALL[:2], vectors=vectors)
    for p, *gradient in examples(reader):
        np.testing.assert_allclose(gradient, [d(p, 0), d(p, 1)])


@pytest.mark.parametrize(
    "names",
    [
        *(["u", "v"], ["u10", "v10"], ["vel_0", "vel_1"], ["x_flow", "y_flow"], ["U1", "U2"]),
        *(["hu", "hv"], ["uvel", "vvel"], ["uo", "vo"], ["u_wind", "v_wind"]),
        *(["eastward_wind", "northward_wind"], ["rhoU", "rhoW"], ["uu", "vv"]),
    ],
)
def test_scalars_that_look_like_components_must_be_declared(make, names):
    packed = (abs(V), {"dims": "xyc", "components": names})
    others = {"packed": packed, "velocity": (abs(V), {"dims": "xyc"}), "kappa_x": (abs(P), XY)}
    dataset = make(**dict.fromkeys(names, (abs(P), XY)), **others)
    for name, shown in ((names[0], names[1]), ("packed", names[1]), ("velocity", "velocity")):
        with pytest.raises(InputError, match=f"'{shown}'.* If they are scalars"):
            BatchReader(dataset, name, augment=[Flip()])
    with warnings.catch_warnings(action="error"):
        reader = BatchReader(dataset, [*names, *others], augment=ALL[:2], vectors=[])
    assert all(one.min() > 0 for example in examples(reader) for one in example)


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (["p"], "a list with a dict"),
        ([{"x": "q"}], "vectors names 'q'"),
        ([{"up": "p"}], "direction 'up'"),
        ([{"x": "p", "y": "p"}], "twice"),
    ],
)
def test_vectors_that_make_no_sense(make, vectors, message):
    with pytest.raises(SimlogError, match=message):
        BatchReader(make(p=(P, XY)), "p", augment=[Flip()], vectors=vectors)


def test_values_off_the_grid_and_out_of_the_plane(make):
    x, y = np.meshgrid(*[np.arange(4.0) - 1.5] * 2, indexing="ij")
    one, vector = np.ones((4, 4)), {"dims": ["x", "y", "vector"]}
    dataset = make(
        ["x", "y"],
        height=(3 * x - 7 * y, {"dims": "xy"}),
        gravity=(np.array([3.0, -7]), {"dims": ["vector"]}),
        u=(np.stack([-y, x, one], -1), vector),
        spin=(np.stack([0 * x, 0 * x, 2 * one], -1), vector | {"pseudo": True}),
        circulation=(2.0, {"pseudo": True}),
        step=(5, {}),
        x=(x[:, 0], {"dims": "x"}),
        y=(y[0], {"dims": "y"}),
    )
    names = ["height", "gravity", "u", "spin", "circulation", "step", "x", "y"]
    for height, g, u, spin, circulation, step, *axes in examples(
        BatchReader(dataset, names, augment=ALL[:2])
    ):
        np.testing.assert_array_equal(height, g[0] * x + g[1] * y)
        curl = np.gradient(u[..., 1], axis=0) - np.gradient(u[..., 0], axis=1)
        assert (curl == spin[..., 2]).all() and (curl == circulation).all()
        assert (u[..., 2] == 1).all() and step == 5
        np.testing.assert_array_equal(axes, [y[0], y[0]])


@pytest.mark.parametrize("crop", [None, (3, 3)])
@pytest.mark.parametrize(("boundary", "nodes"), [("wall", 7), ("periodic", 7), ("periodic", 6)])
def test_cells_stay_between_their_nodes(make, boundary, nodes, crop):
    def means(n):
        return n[1:, 1:] + n[1:, :-1] + n[:-1, 1:] + n[:-1, :-1]

    corners = noise(7, 7) if boundary == "wall" else np.pad(noise(6, 6), (0, 1), "wrap")
    about = {"dims": "xy", "boundary": boundary}
    dataset = make(
        n=(corners[:nodes, :nodes], about | {"centering": "node"}), c=(means(corners), about)
    )
    augment = ALL[: 2 + (boundary != "wall")]
    for n, c in examples(BatchReader(dataset, ["n", "c"], crop=crop, augment=augment)):
        assert len(c) == (3 if crop else 6) and len(n) == len(c) + nodes - 6
        np.testing.assert_allclose(means(n), c[: len(n) - 1, : len(n) - 1])


@pytest.mark.parametrize("repeats", [False, True])
def test_periodic_nodes_have_no_seam_whether_or_not_the_last_repeats_the_first(make, repeats):
    wave = np.sin(2 * np.pi * np.arange(12 + repeats) / 12 + 0.3)
    dataset = make(u=(wave, {"dims": "x", "boundary": "periodic", "centering": "node"}))
    for crop in (None, (7,)):
        seen = list(examples(BatchReader(dataset, "u", crop=crop, augment=[Roll()]), 100))
        assert len({one.tobytes() for one in seen}) == 12
        for u in seen:
            assert len(u) == (7 if crop else len(wave))
            np.testing.assert_allclose(u[2:] + u[:-2], 3**0.5 * u[1:-1], atol=1e-12)


@pytest.mark.parametrize("y", ["periodic", "wall"])
def test_nodes_alone_are_turned_like_any_array(make, y):
    p, boundary = noise(5, 5), {"x": "periodic", "y": y}
    about = {"dims": "xy", "centering": "node", "bounds": [(0, 1)] * 2, "boundary": boundary}
    reader = BatchReader(make(p=(p, about)), "p", augment=[Rotate90()])
    seen = {one.tobytes() for one in examples(reader)}
    assert seen == {np.rot90(p, k).tobytes() for k in range(4)}


@pytest.mark.heavy
@pytest.mark.parametrize("crop", [None, 3])
@pytest.mark.parametrize("boundary", ["PERIODIC", "ZERO", "ZERO_GRADIENT"])
@pytest.mark.parametrize("dims", ["xy", "zyx"])
def test_a_staggered_grid_keeps_its_divergence(tmp_path, dims, boundary, crop):
    from phi import field, math

    sizes, ends = dict.fromkeys(dims, 5), getattr(math.extrapolation, boundary)
    math.seed(0)
    velocity = field.StaggeredGrid(field.Noise(), ends, **sizes)
    with Scene.create(tmp_path) as scene:
        scene.write({"v": velocity, "div": field.divergence(velocity)})
    augment = ALL[: 2 + (boundary == "PERIODIC")]
    cells = (slice(crop or 5),) * len(dims)
    for v, div in examples(BatchReader(scene, ["v", "div"], crop=crop, augment=augment)):
        assert v.shape == (*[(crop or 5) + 1] * len(dims), len(dims))
        flux = sum(np.diff(v[..., n], axis=n)[cells] for n in range(len(dims)))
        np.testing.assert_allclose(flux, div, atol=1e-5)
        if not crop:  # The padding, too, is what PhiFlow makes it.
            mode = {"PERIODIC": "wrap", "ZERO": "constant", "ZERO_GRADIENT": "edge"}[boundary]
            across = [(0, 0), *[(0, 1)] * (len(dims) - 1)]
            np.testing.assert_array_equal(v[..., 0], np.pad(v[:, *cells[1:], 0], across, mode))


def test_a_crop_starts_anywhere_and_wraps_only_round_periodic_axes(make):
    p = np.arange(30.0).reshape(6, 5)
    dataset = make(p=(p, {"dims": "xy", "boundary": {"x": "periodic", "y": "wall"}}))
    boxes = {np.roll(p, -i, 0)[:4, j : j + 3].tobytes() for i in range(6) for j in range(3)}
    for crop in ((4, 3), {"y": 3, "x": 4}):
        assert {
            one.tobytes() for one in examples(BatchReader(dataset, "p", crop=crop), 200)
        } == boxes
    for crop in ((None, 3), {"y": 3}, (6, 3)):
        seen = {one.tobytes() for one in examples(BatchReader(dataset, "p", crop=crop))}
        assert seen == {p[:, j : j + 3].tobytes() for j in range(3)}


def test_a_crop_alone_guesses_axes_and_passes_parameters_by(make):
    p = noise(8, 9)
    dataset = make(p=(p, {}), u=(np.stack([p, -p], -1), {}), k=(np.arange(3.0), {}))
    for p, u, k in examples(BatchReader(dataset, ["p", "u", "k"], crop=(4, 5))):
        assert p.shape == (4, 5) and k.tolist() == [0, 1, 2]
        np.testing.assert_array_equal(u, np.stack([p, -p], -1))


def test_a_crop_reads_only_its_tiles(make, tmp_path):
    dataset = make(options={"compression": "none"}, p=(noise(512, 512), {"dims": "yx"}))
    segment = max(tmp_path.rglob("store/*"), key=lambda file: file.stat().st_size)
    with open(segment, "r+b") as file:
        file.seek(1 << 20)
        file.write(b"damage")
    with pytest.raises(OSError, match="'p'"):
        BatchReader(dataset, "p")[0]
    reader, sound = BatchReader(dataset, "p", crop=(16, 16)), 0
    for epoch in range(20):
        reader.set_epoch(epoch)
        try:
            sound += reader[0].shape == (16, 16)
        except OSError as error:
            assert "'p'" in str(error)
    assert sound > 15


def test_scenes_of_different_sizes_lengths_and_dtypes(record):
    frames = [{"p": np.arange(n * n, dtype=t).reshape(n, n)} for n, t in [(4, ">i2"), (6, "f4")]]
    dataset = record([frames[0]] * 2, [frames[1], {"p": frames[1]["p"].astype("i2")}])
    batch = BatchReader(dataset, "p", frames="all", crop=(3, 3))[:]
    assert batch.dtype == np.float32 and batch.shape == (2, 2, 3, 3)
    assert (np.diff(batch[0], axis=1) == 4).all() and (np.diff(batch[1], axis=1) == 6).all()
    with pytest.raises(InputError, match=r"\(4, 4\) at frame 0, and \(6, 6\) in others"):
        BatchReader(record(frames), "p", crop=(3, 3))[0]
    late = record([{"p": frames[1]["p"], "q": one} for one in (None, frames[1]["p"])])
    np.testing.assert_array_equal(*BatchReader(late, ["p", "q"], crop=(3, 3), skip=1)[0])


def test_normalisation_comes_after_the_symmetries(make):
    dataset = make(u=(noise(6, 6, 2) * [1, 50] + [9, -3], {"dims": ["x", "y", "vector"]}))
    statistics = dataset.statistics()["u"]
    stream = NormalizedStream("u", statistics)
    with pytest.warns(UserWarning, match="statistics do not allow for that"):
        reader = BatchReader(dataset, [stream, "u"], crop=4, augment=ALL[:2])
    for normal, u in examples(reader):
        np.testing.assert_allclose(normal, (u - statistics.mean) / statistics.std)
        np.testing.assert_allclose(stream.inverse(normal), u)


def test_statistics_that_a_symmetry_upsets_are_pointed_out(make):
    dataset = make(u=(V, VECTOR), Vx=(P, XY))
    stream = {"mean": [50, 0], "std": [1, 1]}
    for name, figures in {"u": stream, "Vx": {"mean": 50, "std": 1}}.items():
        with pytest.warns(UserWarning, match=f"'{name}'.* reach about 101"):
            BatchReader(dataset, 2 * NormalizedStream(name, figures), augment=[Flip()])
    with warnings.catch_warnings(action="error"):
        BatchReader(dataset, NormalizedStream("u", stream), augment=[Flip("y")])
        for method in ("std", "rms", "range"):
            normal = NormalizedStream("u", dataset.statistics(), method=method)
            BatchReader(dataset, normal, augment=ALL[:2])


def test_pseudo_quantities_among_channels_are_refused(make):
    dataset = make(q=(noise(6, 6, 3), {"dims": "xyc", "components": ["rho", "Bx", "By"]}))
    with pytest.raises(InputError, match=r"components \['Bx', 'By'\] of 'q' are pseudo"):
        BatchReader(dataset, "q", augment=[Flip()])


def test_pdebenchs_coordinates_keep_their_order(make):
    axes = {f"{dim}-coordinate": (np.arange(6) - 2.5, {"dims": dim}) for dim in "xy"}
    reader = BatchReader(make(axes, p=(P, XY), **axes), ["p", *axes], augment=ALL[:2])
    for _, *places in examples(reader):
        np.testing.assert_array_equal(places, [np.arange(6) - 2.5] * 2)


def test_a_mask_moves_with_its_vector_and_keeps_its_sign(tmp_path):
    with Scene.create(tmp_path) as scene:
        scene.write({"u": np.ma.masked_less(V, 0)})
        scene.annotate("u", **VECTOR)
    seen = list(examples(BatchReader(scene, ["u.data", "u.mask"], augment=ALL[:2])))
    for data, mask in seen:
        assert sorted(abs(data[mask])) == sorted(-V[V < 0])
    assert len({data.tobytes() for data, _ in seen}) == 8


P, XY = noise(6, 6), {"dims": "xy"}
V, VECTOR = noise(6, 6, 2), {"dims": ["x", "y", "vector"]}
CHANNEL = XY | {"boundary": {"x": "periodic", "y": "no-slip"}}
YEE = {
    "E.x": (P, XY | {"bounds": [(0.5, 6.5), (0, 6)]}),
    "E.y": (P, XY | {"bounds": [(0, 6), (0.5, 6.5)]}),
}
STRETCHED = {"p": (P, XY | {"boundary": "periodic"}), "y": (np.arange(6.0) ** 2, {"dims": "y"})}


@pytest.mark.parametrize(
    ("leaves", "what", "message"),
    [
        ({"p": (P, {})}, Flip(), r"Flip\(\) to .*sim_000000: the axes of 'p'.* are unknown"),
        ({"p": (P, XY), "g": (noise(2), {})}, Flip(), "axes of 'g'"),
        ({"p": (P, {"dims": ["a", "b"]})}, Flip(), "axis 'a' of 'p' is unknown"),
        ({"v": (V, {"dims": ["x", "y", "what"]})}, Flip(), "axis 'what' of 'v'"),
        ({"v": (noise(6, 6, 5), VECTOR)}, Flip(), "5 entries .* of 'v' are unknown"),
        ({"v": (V, VECTOR | {"components": ["u", "v"]})}, Flip(), "2 entries .* of 'v'"),
        ({"v": (V, VECTOR | {"components": ["x", "z"]})}, Rotate90(), "'v' has the components"),
        ({"flux_x": (P, XY)}, Rotate90(), "'flux_x' is a component"),
        ({"v": (abs(V).astype("u1"), VECTOR)}, Flip(), "'v' changes its sign.*uint8"),
        ({"Vx": (P, {"dims": ["row", "col"]})}, Flip(), "components along .'x'.*'row'"),
        ({"v": (V, {"dims": ["lat", "lon", "c"], "components": "xy"})}, Flip(), "after the axes"),
        ({"p": (P, {"dims": ["lat", "lon"]})}, Rotate90(), "'lat', the grid is not Cartesian"),
        ({"p": (P, {"dims": ["r", "z"], "bounds": [(0, 1)] * 2})}, Flip(), "'r' is a radius"),
        (YEE, Flip(), "'E.y' has the bounds"),
        ({"p": (P, XY)}, Flip("z"), "no spatial axis 'z'"),
        ({"p": (P, CHANNEL)}, Roll(), r"'y' is not periodic.*'no-slip'.*Roll\(\['x'\]\)"),
        ({"p": (P, XY)}, Roll("x"), "'x' is not periodic.*unknown"),
        ({"p": (P, XY | {"bounds": [(0, 1), (0, 2)]})}, Rotate90(), "cells of 'p' are unequal"),
        ({"p": (noise(6, 8), XY)}, Rotate90(), "crop with equal sides"),
        ({"p": (noise(6), {"dims": "x"})}, Rotate90(), "only 'x'"),
        ({"p": (P, XY), "wind": (noise(6), {"dims": "x"})}, Rotate90(), "'wind' has the axes"),
        (STRETCHED, Flip(), "'y' are stretched"),
        (STRETCHED, Roll(), "'y' are unequal"),
        (STRETCHED, Rotate90(), "'y' are unequal"),
        ({"p": (P, XY), "face": (noise(7, 6), XY)}, Flip(), "'face' has 7 values"),
        ({"p": (P, CHANNEL), "coarse": (noise(3, 3), XY)}, Roll("x"), "'coarse' has 3 values"),
        ({"p": (P, XY), "coarse": (noise(3, 3), XY)}, (2, 2), "'coarse' has 3 values"),
        ({"p": (P, XY), "q": (noise(9, 2), {"dims": ["particle", "vector"]})}, 2, "'q' lies on"),
        ({"p": (P, XY), "q": (noise(40, 2), {})}, 2, "axes of 'q' are unknown"),
        ({"p": (P, XY), "q": (P, {"dims": "yx"})}, (2, 3), "different orders"),
        ({"p": (P, XY)}, (7, 2), "'p' has only 6 along 'x'"),
        ({"p": (P, XY)}, (2, 2, 2), "a size for each spatial axis"),
        ({"p": (noise(5, 6, 6), {})}, (2, 2), "seems to have"),
        ({"p": (P, XY | {"coordinates": {"x": "y"}}), "y": (P, XY)}, Flip(), "curvilinear"),
        ({"B": (V, VECTOR)}, Flip(), "'B' is a pseudo-quantity"),
        ({"magnetic_field_x": (P, XY)}, Flip(), "is a pseudo-quantity"),
        ({"p": (P, {})}, {"x": 2}, "have no names"),
        ({"p": (P, XY)}, (0, 2), "size in crop"),
        ({"e": (1.0, {})}, 2, "none of the leaves"),
    ],
)
def test_what_cannot_be_treated_is_refused_by_name(make, leaves, what, message):
    dataset = make(["y"] * ("y" in leaves), **leaves)
    option = {"crop" if isinstance(what, int | tuple | dict) else "augment": what}
    with pytest.raises(InputError, match=message):
        BatchReader(dataset, [name for name in leaves if name != "y"], **option)


def test_leaves_half_a_cell_apart_can_be_cropped(make):
    np.testing.assert_array_equal(*BatchReader(make(**YEE), list(YEE), crop=(3, 3))[0])


def test_a_vorticity_that_is_not_said_to_be_pseudo_is_not_mirrored(make):
    dataset = make(vorticity=(P, XY), B=(P, XY), magnetic_pressure=(P, XY))
    BatchReader(dataset, ["B", "magnetic_pressure"], augment=[Flip()])
    with pytest.raises(InputError, match="'vorticity', pseudo=True"):
        BatchReader(dataset, "vorticity", augment=[Flip()])
    with warnings.catch_warnings(action="error"):
        BatchReader(dataset, "vorticity", augment=[Rotate90()])
        dataset[0].annotate("vorticity", pseudo=False)
        BatchReader(dataset, "vorticity", augment=[Flip()])


def test_arguments_of_the_wrong_type(counted):
    for options in ({"augment": [Flip]}, {"augment": np.flip}, {"crop": "xy"}, {"transform": 3}):
        with pytest.raises(InputTypeError, match=next(iter(options))):
            BatchReader(counted, "u", **options)
    with pytest.raises(InputTypeError, match="names of axes"):
        Flip(0)


def test_a_crop_that_wraps_round_comes_from_one_write_of_its_frame(tmp_path, monkeypatch):
    with Scene.create(tmp_path, format="npz") as scene:  # Its readers must follow a rewrite.
        scene.annotate("u", dims="yx", boundary="periodic")
        scene.write({"u": np.zeros((64, 64))})
        fetch, pending = type(store_of(scene)).fetch, []

        def rewrite_after(*arguments):
            fetch(*arguments)
            if pending:
                scene.write({"u": np.full((64, 64), pending.pop())}, frame=0)

        reader = BatchReader(Dataset(scene), "u", crop=(20, 20))
        monkeypatch.setattr(type(store_of(scene)), "fetch", rewrite_after)
        for epoch in range(12):
            reader.set_epoch(epoch)
            pending.append(epoch + 1.0)
            assert np.ptp(reader[0]) == 0 and not pending


def test_names_that_merely_have_such_letters_are_scalars(make):
    names = ["u", "U", "vapour", "water", "density", "flux", "tmax"]
    dataset = make(**dict.fromkeys(names, (abs(P), XY)))
    reader = BatchReader(dataset, names, augment=ALL[:2])
    assert all(one.min() > 0 for example in examples(reader) for one in example)


def test_leaves_that_differ_by_x_and_y_must_be_declared(make):
    dataset = make(px=(d(P, 0), XY), py=(d(P, 1), XY))
    with pytest.raises(InputError, match=r"vectors=\[{'x': 'px', 'y': 'py'}\]"):
        BatchReader(dataset, "py", augment=[Flip()])
