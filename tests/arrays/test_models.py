import keras
import pytest
import torch

import simlog
from simlog.errors import IncompatibleStructs


def built(layer):
    layer.build((None, 2))
    return layer


@pytest.mark.parametrize("bare", [torch.nn.ReLU(), keras.layers.ReLU()])
def test_a_model_is_callable_but_its_weights_are_never_dropped(tmp_path, bare):
    trained = built(keras.layers.Dense(2))
    with simlog.Scene.create(tmp_path) as scene:
        with pytest.raises(TypeError, match="'model': leaving out this .* would lose its weights"):
            scene.write({"model": trained, "step": 1})
        scene.write({"model": bare, "step": 1})
        assert scene.read({"model": bare, "step": 0}) == {"model": bare, "step": 1}


def _lbfgs():
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=2)
    return {
        "model": model,
        "optimizer": optimizer,
        "steps": torch.optim.lr_scheduler.StepLR(optimizer, 1),
    }


def test_the_copy_of_an_optimizer_has_all_its_attributes(through_a_scene):
    def step(state):
        def loss():
            state["optimizer"].zero_grad()
            (value := state["model"](torch.eye(3)).pow(4).sum()).backward()
            return value

        state["optimizer"].step(loss)
        return state["model"].weight.tolist()

    state = _lbfgs()
    before = step(state)
    back = through_a_scene(state, _lbfgs())
    assert step(back) == step(state) != before


def test_a_lazy_module_takes_the_stored_weights(resume):
    trained = torch.nn.Linear(3, 2)
    back = resume({"model": trained}, {"model": torch.nn.LazyLinear(2)})
    assert torch.equal(back["model"](torch.ones(3)), trained(torch.ones(3)))


def test_a_cast_between_dtypes_of_one_width_is_refused(resume):
    with pytest.raises(IncompatibleStructs, match="torch.float16 .* rounded to torch.bfloat16"):
        resume({"m": torch.nn.Linear(1, 1).half()}, {"m": torch.nn.Linear(1, 1).bfloat16()})
