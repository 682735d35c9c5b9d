import subprocess
import sys
from pathlib import Path

import numpy as np

import simlog
from simlog import Scene

JOB = """
import sys, warnings, jax, numpy as np, pytest, simlog
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 2)
address, index = "127.0.0.1:9731", int(sys.argv[1])
jax.distributed.initialize(
    address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
)
warnings.simplefilter("error", UserWarning)
mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("process", "device"))

def spread(whole, *axes):
    sharding = NamedSharding(mesh, P(*axes))
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)

u = np.random.default_rng(0).random((64, 96), "f4")
keys = np.arange(8, dtype="u4").reshape(4, 2)
state = {
    "both": spread(u, "process", "device"),
    "columns": spread(u, None, "process"),
    "inner": spread(u, "device"),
    "same": spread(u),
    "keys": jax.random.wrap_key_data(spread(keys, "process")),
}
with simlog.Scene.open("jet", comm="jax", compression="none") as scene:
    scene.write(state)
    scene.checkpoint(state)
    scene.write_frames({"u": spread(np.stack([u, 2 * u]), None, "process")})
    assert scene.frames == [0, 1, 2]
    with pytest.raises(simlog.SimlogError, match="disagree on 'n'"):
        scene.write({"n": [1, 1.0][index]})
with simlog.Scene.open("jet", comm="jax") as scene:
    assert np.array_equal(scene.read_frames("u"), [u, 2 * u])
    template = {**state, "both": spread(0 * u, "device", "process")}
    back = scene.resume(template, checkpoint=scene.checkpoints[-1])
for name, array in back.items():
    assert array.sharding.is_equivalent_to(template[name].sharding, array.ndim), name
    array, wanted = (jax.random.key_data(array), keys) if name == "keys" else (array, u)
    assert all(np.array_equal(one.data, wanted[one.index]) for one in array.addressable_shards)
with pytest.raises(simlog.SimlogError, match="comm='jax'"):
    simlog.Scene.create("alone").write(state)
"""


def test_two_processes_write_their_arrays_as_they_are_and_resume_them(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    both = '"$0" job.py 1 & other=$!; "$0" job.py 0 || { kill $other; exit 1; }; wait $other'
    launch = Path(__file__).parents[1] / "stress/launch.py"
    command = [sys.executable, launch, "sh", "-c", both, sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert not done.returncode, done.stderr
    state, u = Scene.at(tmp_path / "jet").read(), np.random.default_rng(0).random((64, 96), "f4")
    assert state.pop("keys").ravel().tolist() == list(range(8))
    assert all(np.array_equal(array, u) for array in state.values()) and len(state) == 4
    # Replicas are stored once.
    sizes = [leaf.stored_bytes for leaf in simlog.info(tmp_path / "jet").leaves.values()]
    assert max(sizes) < 1.05 * u.nbytes
