"""What every Source does alike. Each holds the same run, which NumPy also holds."""

import functools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import h5py
import numpy as np
import pytest
import zarr

import simlog
from simlog._foreign import Opener
from simlog._model import STATIC, Region, Survey, Wanted
from simlog.errors import MissingDataError
from simlog.scene import source_of, store_of

pytestmark = pytest.mark.usefixtures("poisoned")

FRAMES, TIMES = [0, 2, 4, 6, 8], [0.0, 0.5, 1.0, 1.5, 2.0]
_rng = np.random.default_rng(0)
RUN = {
    "u": _rng.random((5, 300, 500, 2), np.float32),  # several tiles
    "q": _rng.integers(0, 9, (5, 3)),
    "e": _rng.random(5),
}
MESH = _rng.random((4, 7))


def recorded(path, **options):
    with simlog.Scene.create(path, properties={"nu": 0.5}, **options) as scene:
        scene.write_static({"mesh": MESH})
        for n, (frame, time) in enumerate(zip(FRAMES, TIMES, strict=True)):
            scene.write({name: all_[n, ...] for name, all_ in RUN.items()}, frame=frame, time=time)
        scene.annotate("q", units="m")
    return scene


def at_url(path, **options):
    url = simlog.convert(recorded(path, **options), f"memory://{uuid.uuid4().hex}")
    return store_of(simlog.Scene.at(url))


def other_programs_npz(path):
    for name, all_ in RUN.items():
        for frame, array in zip(FRAMES, all_, strict=True):
            np.savez(path / f"{name}_{frame:06d}.npz", array)
    (path / "description.json").write_text(json.dumps({"nu": 0.5}))
    return store_of(simlog.Scene.at(path))


def in_container(path, kind):
    arrays = {**RUN, "frame": np.array(FRAMES), "time": np.array(TIMES), "mesh": MESH}
    root = zarr.create_group(path / "run") if kind == "zarr" else h5py.File(path / "run", "w")
    for name, array in arrays.items():
        if "chunks" in kind:
            root.create_dataset(name, data=array, chunks=True, compression="lzf")
        else:
            root[name] = array
    root.attrs["nu"], root["q"].attrs["units"] = 0.5, "m"
    if kind != "zarr":
        root.close()
    if "URL" in kind:
        url = f"memory://{uuid.uuid4().hex}"
        fsspec.filesystem("memory").pipe(url, (path / "run").read_bytes())
        return opened(url)
    return opened(path / "run")


def opened(source):
    (run,) = Opener(static="mesh").find(source).runs
    return source_of(run)


SOURCES = {
    "log": lambda path: store_of(recorded(path)),
    "log, raw": lambda path: store_of(recorded(path, compression="none")),
    "log at a URL": at_url,
    "npz": lambda path: store_of(recorded(path, format="npz")),
    "npz at a URL": lambda path: at_url(path, format="npz"),
    "bare npz files": other_programs_npz,
    **{
        kind: functools.partial(in_container, kind=kind)
        for kind in ("hdf5", "hdf5 in chunks", "hdf5 at a URL", "hdf5 in chunks at a URL", "zarr")
    },
}


@pytest.fixture(scope="module", params=SOURCES)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def source(kind, tmp_path_factory):
    source = SOURCES[kind](tmp_path_factory.mktemp("source"))
    yield source
    if "URL" in kind:
        fsspec.filesystem("memory").rm(source.path, recursive=True)


def test_it_says_what_the_run_holds(source, kind):
    is_bare = kind == "bare npz files"  # They have no place for times, units or static leaves.
    assert source.frames().tolist() == FRAMES
    np.testing.assert_array_equal(source.times(), np.nan if is_bare else TIMES)
    np.testing.assert_array_equal(source.times([6, 2]), source.times()[[3, 1]])
    assert source.properties() == {"nu": 0.5}
    assert source.declared() == ({} if is_bare else {"q": {"units": "m"}})
    assert repr(source.revision()) == repr(source.revision())
    ((view, frames),) = source.views()
    assert frames.tolist() == FRAMES and view.leaves.keys() == source.view(4).leaves.keys()
    assert (
        view.static_names == source.view(STATIC).leaves.keys() == (set() if is_bare else {"mesh"})
    )
    assert view.leaves.keys() - view.static_names == RUN.keys()
    for frame in () if is_bare else (STATIC, 2):
        np.testing.assert_array_equal(source.leaves(frame, ["mesh"])["mesh"].value, MESH)


def test_threads_may_share_it(source):
    def read(position):
        return source.leaves(FRAMES[position], ["u"])["u"].value

    positions = list(range(len(FRAMES))) * 12
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(read, positions)), RUN["u"][positions])


def test_leaves_are_described_in_the_order_asked_for(source):
    for forms in source.describe([8, 0], ["q", "e", "u"]):
        wanted = [(RUN[name].dtype, RUN[name].shape[1:]) for name in "qeu"]
        assert [(form.dtype, form.shape) for form in forms] == wanted
    survey = Survey(source)
    survey.look([0, 4])
    assert (survey.leaves["u"].frames, survey.leaves["u"].seen) == (5, 2)


@pytest.mark.parametrize("positions", [[0, 1, 2, 3, 4], [3], [4, 0, 4], []])
def test_frames_go_to_their_rows(source, positions):
    frames, rows = [FRAMES[n] for n in positions], list(range(len(positions)))[::-1]
    for given in (None, rows):
        outs = {name: np.zeros_like(all_[positions]) for name, all_ in RUN.items()}
        assert source.read(frames, [Wanted(*pair) for pair in outs.items()], given) == {}
        for name, out in outs.items():
            np.testing.assert_array_equal(out[given or slice(None)], RUN[name][positions])


def test_what_does_not_fit_comes_apart_and_leaves_the_room_alone(source):
    rooms = {"u": np.zeros((2, 300, 500, 2)), "q": np.zeros((2, 4), np.int64), "e": None}
    apart = source.read([2, 6], [Wanted(*pair) for pair in rooms.items()])
    assert len(apart) == 6 and not rooms["u"].any() and not rooms["q"].any()
    for (name, position), stored in apart.items():
        np.testing.assert_array_equal(stored.array, RUN[name][1 + 2 * position], strict=True)
        assert stored.array.flags.writeable and stored.array.flags.c_contiguous


def test_regions_are_what_numpy_picks(source):
    rng = np.random.default_rng(1)

    def pick(size):
        start, stop = sorted(rng.integers(size + 1, size=2).tolist())
        listed = np.sort(rng.integers(size, size=rng.integers(1, 5)))
        return [range(size), range(start, stop), range(start, stop, 7), listed][rng.integers(4)]

    for name in "uq" * 15:
        shape = RUN[name].shape[1:]
        region = Region(shape, tuple(map(pick, shape)))
        wanted = RUN[name][np.ix_([1, 2], *(np.array(one, int) for one in region.picks))]
        out = np.zeros_like(wanted)
        assert source.read([2, 4], [Wanted(name, out, region)]) == {}
        np.testing.assert_array_equal(out, wanted)
        alone = source.read([4], [Wanted(name, None, region)])[name, 0]
        np.testing.assert_array_equal(alone.array, wanted[1], strict=True)


@pytest.mark.parametrize("name", ["u", "q"])
def test_a_region_of_another_shape_gives_the_form_alone(source, name):
    out = np.zeros((1, 2), RUN[name].dtype)
    ((form, array, _),) = source.read([0], [Wanted(name, out, Region((9,), (range(2),)))]).values()
    assert (form.shape, array.size, out.any()) == (RUN[name].shape[1:], 0, False)


def test_what_is_absent_is_named(source):
    for ask in (source.describe, lambda frames, names: source.read(frames, [Wanted(*names)])):
        with pytest.raises(MissingDataError, match="no frame 3.* nearest are 2 and 4"):
            ask([2, 3], ["u"])
        with pytest.raises(MissingDataError, match="no leaf 'uu' at frame 2. Did you mean 'u'"):
            ask([2], ["uu"])
