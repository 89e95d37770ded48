"""A checkpoint of `mlagents`, exported by Lanista, gives what the reference's own export gives."""

import numpy as np
import onnx
import pytest
from support import lanista, probe, random_feed, run, session

pytest.importorskip("mlagents")

from reference import Behavior, save

HYBRID = {"continuous": 2, "branches": (3, 2)}
MEMORY = {"memory": {"memory_size": 12, "sequence_length": 4}}


def seeing(sensors, goals=(), trainer_type="ppo", actions=HYBRID, **network):
    return Behavior(sensors, goals=goals, trainer_type=trainer_type, network_settings=network, **actions)


CASES = {
    "vectors": seeing([(5,), (3,)], normalize=True),
    "simple": seeing([(3, 23, 29), (4,)]),
    "nature_cnn": seeing([(1, 37, 45)], vis_encode_type="nature_cnn"),
    "resnet": seeing([(3, 17, 23), (2, 15, 15)], vis_encode_type="resnet"),
    "match3": seeing([(9, 5, 7)], vis_encode_type="match3"),
    "fully_connected": seeing([(2, 3, 5)], vis_encode_type="fully_connected"),
    "memory": seeing([(5,)], **MEMORY),
    "attention": seeing([(4, 3), (5,), (7, 6)], normalize=True),
    "goal": seeing([(5,), (2,)], goals=(1,)),
    "image goal": seeing([(5,), (3, 20, 20)], goals=(1,), num_layers=1),
    "poca": seeing([(5,)], trainer_type="poca", **MEMORY),
    "sac": seeing([(5,)], trainer_type="sac", actions={"branches": (4,)}),
}


def exported(behavior, folder, package):
    """The reference's model, and Lanista's from the same checkpoint."""
    behavior.trainer(folder).model_saver.save_checkpoint("B", 0)
    lanista("export", folder / "B" / "checkpoint.pt", "--package", package, "-o", folder / "ours.onnx")
    return session(folder / "B" / "B-0.onnx"), session(folder / "ours.onnx")


@pytest.mark.parametrize("package", ["2.0.1", "4.0.1"])
@pytest.mark.parametrize("case", CASES)
def test_deterministic_outputs_and_memory(case, package, tmp_path):
    theirs, ours = exported(CASES[case], tmp_path, package)
    for seed in range(8):
        feed = random_feed(theirs, 1, seed)
        expected = run(theirs, feed)
        for name, values in feed.items():
            if package == "2.0.1" and values.ndim == 3 and name != "recurrent_in":
                feed[name] = values.reshape(1, values.shape[2], -1).transpose(0, 2, 1)
        actual = run(ours, feed)
        assert set(actual) == set(expected)
        for name in set(expected) - {"continuous_actions", "discrete_actions"}:
            assert (actual[name].shape, actual[name].dtype) == (expected[name].shape, expected[name].dtype), name
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("actions", [{"continuous": 2}, {"branches": (3, 2)}, HYBRID], ids=str)
def test_model_version_2(actions, tmp_path):
    behavior = seeing([(5,), (3, 20, 22), (3,), (1, 21, 20)], actions=actions, normalize=True)
    theirs, ours = exported(behavior, tmp_path, "1.9.1")
    feed = random_feed(theirs, 6)
    old = {"vector_observation": np.hstack([feed["obs_0"], feed["obs_2"]])}
    old |= {"visual_observation_0": feed["obs_1"], "visual_observation_1": feed["obs_3"]}
    if "branches" in actions:
        feed["action_masks"][:, [0, 3]] = 1
        old["action_masks"] = feed["action_masks"]
    assert {given.name for given in ours.get_inputs()} == set(old)
    expected = run(theirs, feed)
    actual = run(ours, old)

    constants = {"version_number": 2, "memory_size": 0}
    if "continuous" in actions:
        constants |= {"continuous_action_output_shape": 2}
        mean = np.mean([run(ours, old)["continuous_actions"] for _ in range(2000)], 0)
        np.testing.assert_allclose(mean, expected["deterministic_continuous_actions"], atol=0.05)
    if "branches" in actions:
        constants |= {"discrete_action_output_shape": 5}
        branches = np.split(np.exp(actual["discrete_actions"]), [3], 1)
        np.testing.assert_allclose([branch.sum(1) for branch in branches], 1, atol=1e-5)
        assert np.exp(actual["discrete_actions"])[feed["action_masks"] == 0].max() < 1e-6
        choices = np.stack([branch.argmax(1) for branch in branches], 1)
        assert (choices == expected["deterministic_discrete_actions"]).all()
    kinds = [name for name in ("continuous_actions", "discrete_actions") if name in expected]
    if len(kinds) == 1:
        is_continuous = "continuous" in actions
        constants |= {"is_continuous_control": is_continuous, "action_output_shape": 2 if is_continuous else 5}
        assert (actual["action"] == actual[kinds[0]]).all()
    assert set(actual) == {*constants, *kinds, *["action"] * (len(kinds) == 1)}
    stored = {
        tensor.name: onnx.numpy_helper.to_array(tensor)
        for tensor in onnx.load(tmp_path / "ours.onnx").graph.initializer
    }
    assert {name: stored[name].tolist() for name in constants} == {name: [value] for name, value in constants.items()}


def test_version_2_with_memory_is_refused(tmp_path):
    CASES["memory"].trainer(tmp_path).model_saver.save_checkpoint("B", 0)
    assert "could not load a model with memory" in lanista("export", tmp_path / "B", "--package", "1.9.1", status=1)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_grown_game_keeps_the_first_layer_of_a_pt_file(normalize, tmp_path):
    before = seeing([(5,)], normalize=normalize)
    path = save(before.trainer(tmp_path), tmp_path / "old.pt")
    old = np.reshape(probe(**{"import": {"source": before.source(path)}})["actor/mlp/0/weight"], (5, 16))
    for sensors, first_row in ([(7,)], 0), ([(2,), (5,)], 2), ([(3, 20, 20), (5,)], 16):
        grown = probe(**{"import": {"source": seeing(sensors, normalize=normalize).source(path)}})
        rows = np.reshape(grown["actor/mlp/0/weight"], (-1, 16))
        assert (rows[first_row : first_row + 5] == old).all() and np.count_nonzero(rows) == old.size
    # Nothing says where another kind of sensor has its new values.
    rays = probe(**{"import": {"source": seeing([(7,)], normalize=normalize).source(path, "RayPerceptionSensor")}})
    assert not np.isin(old, rays["actor/mlp/0/weight"]).any()


def test_pickled_code_is_never_run(tmp_path):
    import torch

    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    modules = CASES["vectors"].trainer(tmp_path).model_saver.modules
    torch.save({name: module.state_dict() for name, module in modules.items()} | {"x": Payload()}, tmp_path / "a.pt")
    assert "trained by Ppo" in lanista("inspect", tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()
