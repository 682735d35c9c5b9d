import os
import pickle
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from simlog import Dataset, Scene, convert
from simlog.errors import InputError, InputTypeError, MissingDataError, SceneNotFoundError


@pytest.fixture(scope="module")
def twenty(record):
    return record(*[[{"u": 1.0}]] * 20, properties=[{"n": n} for n in range(20)])


def numbers(dataset):
    return [scene.properties["n"] for scene in dataset]


def test_a_dataset_is_a_sequence_of_scenes(twenty):
    assert numbers(twenty) == list(range(20))
    assert numbers(twenty[18:] + twenty[:1]) == [18, 19, 0]
    assert numbers(Dataset([twenty[3], twenty[5].path])) == [3, 5]
    assert numbers(Dataset.load(twenty[7].path)) == [7]
    assert numbers(pickle.loads(pickle.dumps(twenty[:2]))) == [0, 1]


def test_a_scene_batch_makes_a_dataset(tmp_path):
    with Scene.create(tmp_path, count=3) as batch:
        assert Dataset(batch).scenes == Dataset.load(tmp_path).scenes


def test_a_wrong_directory_says_what_it_holds(tmp_path):
    with pytest.raises(SceneNotFoundError, match="no directory"):
        Dataset.load(tmp_path / "absent")
    Scene.create(tmp_path / "smoke").close()
    with pytest.raises(SceneNotFoundError, match="no scenes in .*'smoke'"):
        Dataset.load(tmp_path)
    with pytest.raises(InputTypeError, match="Dataset.load"):
        Dataset(tmp_path)


def test_unfinished_runs_are_left_out_with_one_warning(record):
    scenes = record(*[[{"u": 1}]] * 3)
    for scene in scenes[:2]:
        Path(scene.path, "store/unfinished").touch()
    with pytest.warns(UserWarning, match="2 of the 3.*sim_000000, sim_000001") as caught:
        assert Dataset.load(os.path.dirname(scenes[0].path)).scenes == (scenes[2],)
    assert len(caught) == 1


def test_filter_gets_the_properties_and_names_the_scene_that_fails(twenty):
    assert numbers(twenty.filter(lambda properties: properties["n"] % 7 == 0)) == [0, 7, 14]
    with pytest.raises(KeyError) as caught:
        twenty.filter(lambda properties: properties["m"])
    assert twenty[0].path in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("fractions", "sizes"),
    [
        ((0.8, 0.2), [16, 4]),
        ((0.7, 0.2, 0.1), [14, 4, 2]),
        ((0.99, 0.01), [19, 1]),
        ((1, 0), [20, 0]),
        ((1 / 3,) * 3, [7, 7, 6]),
    ],
)
def test_split_puts_each_scene_on_one_side(twenty, fractions, sizes):
    parts = twenty.split(*fractions, seed=3)
    assert [len(part) for part in parts] == sizes
    assert sorted(n for part in parts for n in numbers(part)) == list(range(20))


def test_split_depends_on_the_seed_and_not_on_the_place(twenty, tmp_path):
    moved = Dataset.load(shutil.copytree(os.path.dirname(twenty[0].path), tmp_path / "moved"))
    assert numbers(moved.split(0.8, 0.2)[1]) == numbers(twenty.split(0.8, 0.2)[1]) == [4, 7, 14, 18]
    assert len({tuple(numbers(twenty.split(0.8, 0.2, seed=seed)[1])) for seed in range(5)}) == 5


def test_a_scene_that_is_there_twice_stays_on_one_side(twenty, tmp_path):
    (tmp_path / "link").symlink_to(os.path.dirname(twenty[0].path))
    copies = Dataset.load(shutil.copytree(tmp_path / "link", tmp_path / "copies"))
    left, right = (twenty + twenty[:9] + Dataset.load(tmp_path / "link") + copies).split(0.5, 0.5)
    assert len(left) + len(right) == 69
    assert not set(numbers(left)) & set(numbers(right))


def test_lossy_and_thinned_copies_stay_with_their_original(record, tmp_path):
    fields = np.random.default_rng(0).random((4, 2, 32, 32)) + np.arange(4).reshape(4, 1, 1, 1)
    runs = record(*([{"u": u} for u in run] for run in fields))
    lossy = convert(runs, tmp_path / "lossy", tolerance=0.01)
    thinned = convert(lossy, tmp_path / "thinned", frames=[0])
    for part in (runs + Dataset.load(lossy) + Dataset.load(thinned)).split(0.5, 0.5):
        assert len(part) == 6 and len({int(one.read_array("u", 0).mean()) for one in part}) == 2


def test_a_copy_in_another_format_is_known_by_its_values(record, tmp_path):
    fields = np.random.default_rng(0).random((6, 2, 4, 4))
    mesh = np.linspace(0, 1, 99)  # It is the largest leaf, and tells no run from another.
    runs = record(*([{"u": u, "mesh": mesh} for u in run] for run in fields))
    copies = [convert(run, tmp_path / str(n), format="npz") for n, run in enumerate(runs)]
    for part in (runs + Dataset.open(copies)).split(0.5, 0.5):
        assert len(part) == 6 and len({scene.read_array("u", 0)[0, 0] for scene in part}) == 3


@pytest.mark.heavy
@pytest.mark.parametrize("dims", ["xy", "yx"])
def test_an_export_that_adds_properties_stays_with_its_original(record, tmp_path, dims):
    fields = np.random.default_rng(0).random((8, 3, 8, 8), "f4")
    properties = [{"nu": n / 10} for n in range(8)]
    runs = record(*([{"u": u} for u in run] for run in fields), properties=properties)
    for scene in runs:
        scene.annotate("u", dims=dims)
    convert(runs, tmp_path / "well", format="well")
    for part in (runs + Dataset.open(tmp_path / "well")).split(0.5, 0.5):
        assert len(part) == 8 and len({round(one.properties["nu"], 3) for one in part}) == 4


@pytest.mark.heavy
def test_a_table_has_each_scenes_properties_and_last_values(record):
    def run(size):
        rare = {"rare": np.array([size, 2.0]), "field": np.ones((9, 9))}
        return [{"energy": 1.0, "nu": 1, **rare}, {"energy": size, "nu": 1}]

    properties = [{"nu": 1, "solver": {"dt": 0.5}, "seed": 2**60 + 1}, {"nu": 2}, {"nu": 3}]
    dataset = record(run(3.0), run(np.nan), [], properties=properties, static={"mass": 7})
    dataset[0].annotate("rare", units="km")
    dataset[1].annotate("rare", units="m")
    table = dataset.table()
    wanted = {"nu": [1, 2], "solver.dt": [0.5, np.nan], "time": [0.25] * 2, "energy": [3, np.nan]}
    wanted |= {"rare[0]": [3, np.nan], "rare[1]": [2, 0.002], "mass": [7, 7], "nu (leaf)": [1, 1]}
    assert {*table} == {*wanted, "seed"} and table["seed"][0] == 2**60 + 1
    np.testing.assert_array_equal(table[list(wanted)][:2].astype(float).T, list(wanted.values()))
    assert table.loc[2].dropna().to_dict() == {"nu": 3} and dataset[:0].table().empty
    assert dataset[1:2].table("rare").loc[0].dropna().to_dict() == {
        "nu": 2,
        "time": 0,
        "rare[1]": 0.002,
    }
    with pytest.raises(MissingDataError, match="Did you mean 'energy'"):
        dataset.table("enrgy")


def test_impossible_splits_are_refused(twenty):
    for fractions in [(0.8,), (0.8, 0.3), (1.5, -0.5), (float("nan"), 1)]:
        with pytest.raises(InputError, match="add up to 1"):
            twenty.split(*fractions)
    with pytest.raises(InputTypeError, match=r"split\(0.8, 0.2\)"):
        twenty.split([0.8, 0.2])
    with pytest.raises(InputError, match="never divided"):
        twenty[:1].split(0.5, 0.5)


def test_the_notebook_table_escapes_names_and_properties(record, twenty):
    dataset = record([{"<u>": 1}] * 2, properties=[{"<b>": "a & <script>"}])
    rows = ElementTree.fromstring(dataset._repr_html_()).findall("tr")
    assert [cell.text for cell in rows[0]][1:] == ["scene", "frames", "leaves", "<b>"]
    assert [cell.text for cell in rows[1]] == ["0", "sim_000000", "2", "<u>", "a & <script>"]
    assert "and 20 more" in (twenty + twenty)._repr_html_()
