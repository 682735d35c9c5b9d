import keras
import pytest
import torch

import simlog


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
