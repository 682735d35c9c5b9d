from collections import Counter

import numpy as np
import pytest

from simlog.errors import InputError, InputTypeError, MissingDataError


@pytest.fixture(scope="module")
def sweep(record):
    """Forty cases in two regimes, with two seeds each. One seed's id is 1, the other's 1.0."""
    properties = [
        {"case": {"id": [n, float(n)][seed]}, "seed": seed, "regime": "ab"[n % 4 == 0]}
        for n in range(40)
        for seed in range(2)
    ]
    return record(*[[]] * 80, properties=properties)


def cases(dataset):
    return {scene.properties["case"]["id"] for scene in dataset}


def regimes(dataset):
    return Counter(scene.properties["regime"] for scene in dataset)


def test_scenes_that_share_a_value_stay_together_and_keep_their_side(sweep):
    sizes = []
    for seed in range(10):
        train, test = sweep.split(0.7, 0.3, seed=seed, by="case.id")
        assert cases(train).isdisjoint(cases(test)) and len(train) + len(test) == 80
        some = sweep[:20:-1].split(0.7, 0.3, seed=seed, by="case.id")
        assert set(some[0]) <= set(train) and set(some[1]) <= set(test)
        sizes.append(len(test) / 80)
    assert abs(np.mean(sizes) - 0.3) < 0.06 and len(set(sizes)) > 1


def test_each_stratum_is_split_in_the_fractions(sweep):
    splits = [sweep.split(0.8, 0, 0.2, seed=seed, stratify="regime") for seed in range(2)]
    for parts in splits:
        assert list(map(regimes, parts)) == [{"a": 48, "b": 16}, {}, {"a": 12, "b": 4}]
    assert set(splits[0][2]) != set(splits[1][2])
    assert len(sweep.split(0.9, 0.1, stratify=["regime", "seed"])[1]) == 8


@pytest.mark.parametrize("seed", range(4))
def test_groups_within_strata(sweep, seed):
    options = {"seed": seed, "by": "case.id", "stratify": "regime"}
    train, test = sweep.split(0.8, 0.2, **options)
    assert cases(train).isdisjoint(cases(test)) and regimes(test) == {"a": 12, "b": 4}
    earlier = sweep[:31].split(0.8, 0.2, **options)
    assert set(earlier[0]) <= set(train) and set(earlier[1]) <= set(test)


def test_splits_that_cannot_be_had(sweep):
    with pytest.warns(UserWarning, match="has no scene.*2 groups"):
        sweep.split(0.4, 0.3, 0.3, by="regime")
    with pytest.raises(InputError, match='has 1 with {"seed": 1}'):
        sweep[:3].split(0.5, 0.5, stratify="seed")
    with pytest.raises(MissingDataError, match="no property 'regme'.*'regime'"):
        sweep.split(0.5, 0.5, by="regme")
    with pytest.raises(InputTypeError, match="by takes"):
        sweep.split(0.5, 0.5, by=len)
