"""Workers compute as the script would."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from simlog import sweep
from simlog.cluster import _numerics


def test_local_workers_give_the_scripts_own_numbers(tmp_path):
    with jax.enable_x64(), jax.default_prng_impl("rbg"), jax.numpy_dtype_promotion("strict"):
        held = jnp.ones(2) + 1e-10

        def compute():
            return {"held": held * 1, "drawn": jax.random.normal(jax.random.key(0), [3])}

        (scene,) = sweep(lambda scene, n: scene.write(compute()), {"n": [1]}, tmp_path, workers=1)
        wanted = compute()
    assert scene.read()["held"].tolist() == [1 + 1e-10] * 2
    assert scene.read()["drawn"].tolist() == np.asarray(wanted["drawn"]).tolist()


def test_an_executor_has_the_settings_for_the_runs_and_its_own_afterwards(tmp_path):
    def simulate(scene, n):
        scene.write({"u": jnp.ones(2)})

    with ThreadPoolExecutor(2) as pool:
        with jax.enable_x64():  # It holds for this thread alone.
            runs = sweep(simulate, {"n": range(4)}, tmp_path, executor=pool)
        assert pool.submit(lambda: jnp.ones(2).dtype).result() == np.float32
    assert {scene.read()["u"].dtype for scene in runs} == {np.dtype(np.float64)}


def test_torch_settings_are_carried_and_taken_back():
    chosen = {
        "torch_default_dtype": "float64",
        "torch_matmul_precision": "high",
        "torch_deterministic_algorithms": (True, True),
    }
    with _numerics.applied(chosen):
        assert torch.ones(1).dtype == torch.float64
        assert _numerics.numeric_settings().items() >= chosen.items()
    assert torch.ones(1).dtype == torch.float32
    assert not chosen.keys() & _numerics.numeric_settings().keys()


@pytest.mark.parametrize(
    ("name", "value"), [("keras_floatx", "float64"), ("phiflow_precision", 64)]
)
def test_other_libraries_precisions_are_carried_and_taken_back(name, value):
    with _numerics.applied({name: value}):
        assert _numerics.numeric_settings()[name] == value
    assert name not in _numerics.numeric_settings()


def test_the_table_has_jaxs_own_defaults():
    assert {name: jax.config.values[name] for name in _numerics._JAX_DEFAULTS} == (
        _numerics._JAX_DEFAULTS
    )


def test_a_default_is_carried_where_it_overrules_the_environment(monkeypatch):
    assert "jax_enable_x64" not in _numerics.numeric_settings()
    monkeypatch.setenv("JAX_ENABLE_X64", "1")
    assert _numerics.numeric_settings()["jax_enable_x64"] is False
