"""Statistics, scores and symmetries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import simlog
from simlog.data import Flip
from simlog.errors import InputError


def by_leaf(case, figures):
    """A figure for each component, as one for each leaf."""
    return dict(zip(case.leaves, figures if case.is_split else [figures], strict=True))


def test_statistics_are_by_component_and_of_the_cells_that_are_there(case, scene):
    found = simlog.Dataset([scene]).statistics()
    cells = case.values[:, ~case.missing].astype("f8")
    figures = {"mean": cells.mean((0, 1)), "std": cells.std((0, 1)), "max": cells.max((0, 1))}
    for key, figure in figures.items():
        for name, wanted in by_leaf(case, figure).items():
            got = getattr(found[name], key)
            assert_allclose(got.ravel(), wanted, rtol=1e-6)
            if not case.is_split:
                spread = case.stored(np.broadcast_to(wanted, case.values.shape[1:]))
                assert_allclose(np.broadcast_to(got, case.shape), spread, rtol=1e-6)


def test_ranges_pass_over_missing_cells(case, scene):
    highest = np.max([scene.ranges(name).max for name in case.leaves], axis=0)
    assert_allclose(highest, case.values[:, ~case.missing].max((1, 2)))


def test_scores_are_by_component_and_of_the_cells_that_are_there(case, scene, tmp_path):
    offsets = np.float32([0.1, 0.4, 0.9])[: case.values.shape[-1]]
    prediction = case.record(tmp_path / "prediction", case.values + offsets, junk=-5)
    scores = simlog.metrics.evaluate(prediction, scene)
    assert list(scores) == case.leaves
    truth = case.values[:, ~case.missing].astype("f8")
    errors = offsets / truth.std(1, ddof=1)
    for name, wanted in by_leaf(case, errors.T).items():
        assert_allclose(scores[name]["vrmse"], np.atleast_2d(wanted).mean(0), rtol=1e-4)


@pytest.mark.cases(where=lambda case: "dims" in case.said and not case.is_curvilinear)
def test_a_mirror_reverses_x_and_the_component_along_it(case, scene):
    reader = simlog.BatchReader(scene, case.leaves, augment=[Flip([case.dim("x")])])
    signs = np.float32([-1 if label == "x" else 1 for label in case.components] or [1])
    mirrored = signs * np.flip(case.shown[0], case.directions.index("x"))
    candidates, seen = [case.stored(case.shown[0]), case.stored(mirrored)], set()
    for epoch in range(12):
        reader.set_epoch(epoch)
        got = np.stack(reader[0], -1) if case.is_split else reader[0][0]
        fits = [np.array_equal(got[~np.isnan(one)], one[~np.isnan(one)]) for one in candidates]
        seen.add(fits.index(True))
    assert seen == {0, 1}


@pytest.mark.cases(where=lambda case: "dims" not in case.said)
def test_a_mirror_refuses_the_axes_that_describe_calls_guessed(case, scene):
    with pytest.raises(InputError, match="axes of 'u.*unknown"):
        simlog.BatchReader(scene, case.leaves, augment=[Flip()])
