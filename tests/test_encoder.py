import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from torch import nn
from toys import Corridor, assert_same_learning

import madqn

QUICK = {"hidden": 16, "eval_episodes": 0, "gamma": 0.9, "time_limit": 30, "buffer_size": 500}


def picture(place):
    return np.tile(np.exp(-((np.linspace(0, 1.1, 12) - place) ** 2) / 0.05), (1, 3, 1)).astype("f")


def pictures():
    return wrappers.TransformObservation(Corridor(), picture, spaces.Box(0, 1, (1, 3, 12)))


def convolution():
    layers = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Tanh(), nn.Dropout())
    layers[1].bias.requires_grad_(False)
    return layers


def test_an_update_follows_the_gradient_of_autograd():
    module = convolution()
    untouched = copy.deepcopy(module.state_dict())
    given = QUICK | {"algo": "dqn", "encoder": module, "learning_starts": 0, "batch_size": 4}
    given |= {"huber": 0, "value_scale": 1, "double": False}
    start = madqn.train(pictures, steps=1, **given | {"learning_starts": 9})
    state = madqn.train(pictures, steps=1, **given).trainer.learner.state
    seen, action, reward, ahead, ended = (column[0, 0] for column in state.experience.replay[:5])
    values = start.policy().q_values.requires_grad_()
    target = reward + 0.9 * ~ended * values(ahead).max().detach()
    ((values(seen)[0, action] - target) ** 2 / 2).backward()
    trained = [values.encoder[0].weight, values.encoder[0].bias, values.encoder[1].weight]
    expected = torch.cat([weights.grad.flatten() for weights in trained])
    torch.testing.assert_close(state.adam.mean.module[0, 0] / 0.1, expected, rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(module.state_dict(), untouched)


@pytest.mark.parametrize("frozen", [False, True])
def test_the_model_works_on_the_features(frozen):
    torch.manual_seed(0)
    module = convolution().requires_grad_(not frozen)
    run = madqn.train(pictures, encoder=module, steps=500, prototypes=256, **QUICK)
    assert run.metrics.trust.iloc[-1] > 0
    assert [run.act(picture(place)) for place in (0.2, 0.5, 0.8)] == [1, 1, 1]


def test_a_run_with_an_encoder_is_saved_whole_and_imports_nothing(cli, tmp_path):
    given = QUICK | {"algo": "dqn", "seeds": 2, "encoder": "test_encoder:convolution"}
    madqn.train(pictures, steps=30, out=tmp_path, **given)
    assert "--encoder test_encoder:convolution" in cli("evaluate", tmp_path)[2]
    with pytest.raises(madqn.InputError, match="is not the encoder of"):
        madqn.load(tmp_path, encoder=nn.Conv2d(1, 2, 3))
    other = convolution()
    other[2] = nn.ReLU()
    with pytest.raises(madqn.InputError, match="trained with test_encoder:convolution"):
        madqn.load(tmp_path, encoder=other)
    other = convolution()
    nn.init.ones_(other[1].bias)
    resumed = madqn.train(pictures, resume=tmp_path, steps=50, encoder=other)
    assert_same_learning(resumed, madqn.train(pictures, steps=50, **given))


@pytest.mark.parametrize(
    ("env", "encoder", "message"),
    [
        (pictures, nn.Linear(5, 2), r"must turn float32 \['batch', 1, 3, 12\]"),
        (pictures, nn.Flatten(0), "but gave"),
        (pictures, nn.Linear, "must need no arguments"),
        (pictures, "os:getcwd", "not a torch.nn.Module"),
        (pictures, 3, "must be a name or"),
        ("gridworld", nn.Identity(), "is for vectors"),
    ],
)
def test_a_bad_encoder_is_named(env, encoder, message):
    with pytest.raises(madqn.InputError, match=message):
        madqn.train(env, encoder=encoder, steps=1, **QUICK)
