import numpy as np
import pytest
import torch

from simlog import Scene
from simlog.errors import InputTypeError


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_recording_leaves_the_gradient_alone(through_a_scene, dtype):
    x = torch.tensor([1.0, 2.0], dtype=dtype, requires_grad=True)
    y = x * x
    back, plain = through_a_scene([y, y], [y, x.detach()])
    y.sum().backward()
    assert (x.grad.tolist(), back.tolist()) == ([2, 4], [1, 4])
    assert back.requires_grad and back.is_leaf and not plain.requires_grad


def test_lazy_views_are_stored_as_their_values(through_a_scene):
    z, grid = torch.tensor([1 + 2j]), torch.arange(6.0).bfloat16().reshape(2, 3)
    views = [z.conj(), z.conj().imag, grid.T, grid[:, ::2], grid[0].expand(2, 3)]
    for back, view in zip(through_a_scene(views, views), views, strict=True):
        assert back.tolist() == view.resolve_conj().resolve_neg().tolist()


def test_a_background_write_keeps_the_values_of_its_moment(tmp_path):
    u = torch.zeros(1000)
    with Scene.create(tmp_path, background=True) as scene:
        for _ in range(20):
            scene.write({"u": u})
            u += 1
    assert scene.read_frames("u").mean(axis=1).tolist() == list(range(20))


def test_training_resumes_exactly_from_state_dicts(through_a_scene):
    def start(seed):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
        return model, torch.optim.Adam(model.parameters())

    def step(model, optimizer):
        optimizer.zero_grad()
        loss = model(torch.eye(3)).pow(3).sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    first, second = start(0), start(1)
    step(*first), step(*first), step(*second)
    states = through_a_scene(*([part.state_dict() for part in run] for run in (first, second)))
    for part, state in zip(second, states, strict=True):
        part.load_state_dict(state)
    assert [step(*second) for _ in range(3)] == [step(*first) for _ in range(3)]


def test_parameters_and_meta_tensors_as_templates(through_a_scene):
    templates = [torch.nn.Parameter(torch.ones(1)), torch.empty(9, device="meta")]
    parameter, real = through_a_scene([np.ones(2), np.ones(2)], templates)
    assert type(parameter) is torch.nn.Parameter and parameter.requires_grad
    assert (real.device.type, real.tolist()) == ("cpu", [1, 1])


def test_tensors_without_dense_values_are_refused_by_name(through_a_scene):
    with pytest.raises(InputTypeError, match="leaf 'k'.*to_dense"):
        through_a_scene({"k": torch.eye(2).bfloat16().to_sparse()})
    with pytest.raises(InputTypeError, match="leaf 'k'.*meta"):
        through_a_scene({"k": torch.empty(2, device="meta")})
