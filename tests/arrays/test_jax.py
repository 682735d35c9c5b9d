import jax
import jax.numpy as jnp
import numpy as np
import pytest

from simlog import Scene
from simlog.errors import InputTypeError


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_typed_key_goes_on_with_the_same_numbers(through_a_scene, impl):
    keys = jax.random.split(jax.random.key(3, impl=impl), 2)
    abstract = jax.eval_shape(lambda: keys)
    written = [keys, keys, jax.random.key_data(keys), jax.random.key_data(keys)]
    for back in through_a_scene(written, [jax.random.key(0), abstract, keys, abstract]):
        assert (back.dtype, back.shape) == (keys.dtype, (2,))
        assert jax.random.bits(back[1]) == jax.random.bits(keys[1])
    np.testing.assert_array_equal(through_a_scene(keys), jax.random.key_data(keys), strict=True)


def test_float64_is_never_narrowed_silently(through_a_scene):
    state, template = {"u": np.array([0.1])}, {"u": jnp.zeros(1)}
    with pytest.raises(InputTypeError, match="'u'.*jax_enable_x64"):
        through_a_scene(state, template)
    with jax.enable_x64():
        assert through_a_scene(state, template)["u"].tolist() == [0.1]


def test_tracers_and_deleted_arrays_are_refused_by_name(through_a_scene):
    for transform in (jax.jit, jax.grad):
        with pytest.raises(InputTypeError, match="leaf 'u'.*jax.debug.callback"):
            transform(lambda u: through_a_scene({"u": u}))(1.0)
    (gone := jnp.ones(2)).delete()
    with pytest.raises(InputTypeError, match="leaf 'u'.*donated"):
        through_a_scene({"u": gone})
    assert through_a_scene(jnp.ones(1), gone).tolist() == [1]


def test_a_callback_records_from_inside_a_scan(tmp_path):
    def step(u, _):
        jax.debug.callback(scene.write, {"u": u}, ordered=True)
        return 2 * u, None

    with Scene.create(tmp_path) as scene:
        jax.lax.scan(step, jnp.ones(()), length=4)
        jax.effects_barrier()
    assert scene.read_frames("u").tolist() == [1, 2, 4, 8]


def test_a_callback_under_vmap_keeps_runs_apart_by_their_number(tmp_path):
    def rollout(run, start):
        def step(u, t):
            jax.debug.callback(
                lambda n, *a: batch[n].write(a[0], time=a[1]), run, u, t, ordered=True
            )
            return 2 * u, None

        jax.lax.scan(step, start, jnp.arange(3.0))

    with Scene.create(tmp_path, count=2) as batch:
        jax.jit(jax.vmap(rollout))(jnp.arange(2), jnp.array([1.0, 10.0]))
        jax.effects_barrier()
    assert batch.read_frames("unnamed").tolist() == [[1, 10], [2, 20], [4, 40]]
    assert batch.times == [0, 1, 2]


def test_arrays_come_back_on_the_templates_devices(run_python):
    run_python("""
        import jax, numpy as np, simlog

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        split = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        u = jax.device_put(np.float32([1, 2, 3, 4]), split)
        keys = jax.device_put(jax.random.split(jax.random.key(0)), split)
        second = jax.device_put(np.float32(0), jax.devices()[1])
        with simlog.Scene.create(".") as scene:
            scene.write([u, keys, u[:2], u, u, np.ones(3, "f4"), np.ones((), "f4")])
            abstract = jax.ShapeDtypeStruct((4,), "f4", sharding=split)
            back = scene.read([u, keys, u, abstract, second, u, u])
        assert [one.sharding for one in back[:5]] == [split] * 4 + [second.sharding]
        assert back[0].tolist() == [1, 2, 3, 4] and (back[1] == keys).all()
        assert [one.tolist() for one in back[5:]] == [[1, 1, 1], 1]  # These do not divide.
    """)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_keys_are_split_by_their_own_axes(tmp_path, impl):
    seed = jax.random.key(0, impl=impl)

    def rollout(key):
        return jax.lax.scan(lambda key, _: (jax.random.split(key)[0], key), key, length=2)[1]

    starts = jax.random.split(seed, 2)
    keys, template = jax.vmap(rollout)(starts), {"key": seed, "seed": seed}
    with Scene.create(tmp_path) as scene, Scene.create(tmp_path, count=2) as batch:
        scene.write_frames({"key": keys[0], "seed": seed}, times=jnp.arange(2) / 2)
        batch.write_frames({"key": keys, "seed": seed, "start": starts})
    assert scene.read(template, 1) == {"key": keys[0, 1], "seed": seed}
    wanted = {"key": keys[1, 1], "seed": seed, "start": starts[1]}
    assert batch[1].read({**template, "start": seed}, 1) == wanted
