"""equinox and flax objects, and classes registered with JAX. JAX itself says what they hold."""

import dataclasses

import equinox as eqx
import flax
import jax
import jax.numpy as jnp
import optax
import pytest
from flax import linen, nnx
from flax.training.train_state import TrainState

from simlog import struct

X = jnp.ones((3, 3))
ADAM, DENSE = optax.adam(0.1), linen.Dense(3)


@jax.tree_util.register_pytree_node_class
class Positional:
    def __init__(self, values, label):
        self.values, self.label = values, label

    def tree_flatten(self):
        return (self.values,), self.label

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls(*children, label)


@dataclasses.dataclass
class Registered:
    values: object
    cells: int


jax.tree_util.register_dataclass(Registered, ["values"], ["cells"])


@flax.struct.dataclass
class Flow:
    values: object
    dx: float = flax.struct.field(pytree_node=False)


class Grid(eqx.Module):
    values: object
    dx: float = eqx.field(static=True)


class Network(nnx.Module):
    def __init__(self, seed):
        rngs = nnx.Rngs(seed)
        self.blocks = nnx.List([nnx.Linear(3, 3, rngs=rngs) for _ in range(11)])
        self.head = nnx.Sequential(nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    def __call__(self, x):
        return self.head(self.blocks[10](self.blocks[2](x)))


def train_state(seed):
    params = DENSE.init(jax.random.key(seed), X)
    state = TrainState.create(apply_fn=DENSE.apply, params=params, tx=ADAM)
    return state.apply_gradients(grads=params)


MAKE = {
    "equinox": lambda seed: eqx.nn.MLP(3, 3, 3, 2, key=jax.random.key(seed)),
    "equinox_state": lambda seed: jax.tree.map(
        lambda leaf: leaf + seed if eqx.is_array(leaf) else leaf,
        eqx.nn.make_with_state(eqx.nn.BatchNorm)(3, "batch", mode="batch"),
    ),
    "linen": train_state,
    "frozen": lambda seed: flax.core.freeze(train_state(seed).params),
    "registered": lambda seed: [Positional(X * seed, "a"), Registered({"u": X * seed}, 3)],
}


def assert_same_tree(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert type(a) is type(b) and jnp.all(a == b)


@pytest.mark.parametrize("make", MAKE.values(), ids=MAKE)
def test_the_whole_object_comes_back(through_a_scene, make):
    assert_same_tree(through_a_scene(make(1), make(2)), make(1))


def test_an_abstract_equinox_model_is_a_template(through_a_scene):
    model = MAKE["equinox"](1)
    back = through_a_scene(model, eqx.filter_eval_shape(lambda: model))
    assert (back(X[0]) == model(X[0])).all()


@pytest.mark.parametrize("cls", [Grid, Flow, Registered])
def test_static_fields_are_constants_and_the_stored_ones_win(through_a_scene, cls):
    assert [leaf.path() for leaf in struct.flatten(cls(X, 4), trace=True)] == ["values"]
    assert_same_tree(through_a_scene(cls(X, 4), cls(X * 2, 8)), cls(X, 4))


def test_nnx_modules_keep_every_weight_and_their_random_state(through_a_scene):
    model, template = Network(1), Network(2)
    model(X)
    back = through_a_scene(model, template)
    assert_same_tree(back, model)
    assert (back(X) == model(X)).all()
    assert_same_tree(template, Network(2))


def test_nnx_states_and_optimizers_come_back(through_a_scene):
    def make(seed):
        model = Network(seed)
        return nnx.state(model), nnx.Optimizer(model.head, ADAM, wrt=nnx.Param)

    assert_same_tree(through_a_scene(make(1), make(2)), make(1))
