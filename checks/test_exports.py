"""What training writes, read by outside programs: ONNX Runtime, TensorBoard, safetensors and JSON Schema."""

import json

import jsonschema
import numpy as np
import onnx
import pytest
import yaml
from safetensors.numpy import load_file
from support import PLAYER, TEST_PLAYER, free_port, lanista, needs_player, probe, random_feed, run, session
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SCENES = {
    "3DBall": {"network_settings": {"normalize": True}},
    "Crawler": {"trainer_type": "sac", "network_settings": {"normalize": True}},
    "GridWorld": {"network_settings": {"hidden_units": 32}},
    "Hallway": {"network_settings": {"memory": {"sequence_length": 8, "memory_size": 32}}},
    "Sorter": {},
    "SoccerTwos": {"trainer_type": "poca", "self_play": {}},
}


def train(folder, player, arguments, **settings):
    defaults = {"max_steps": 1500, "summary_freq": 500, "hyperparameters": {"batch_size": 64, "buffer_size": 256}}
    (folder / "config.yaml").write_text(json.dumps({"default_settings": defaults | settings}))
    flags = ["--seed=1", f"--base-port={free_port()}", "--env", player, "--env-args", *arguments]
    return lanista("learn", "config.yaml", *flags, cwd=folder), folder / "results" / "ppo"


def assert_acts_as_the_trainer(results, behavior):
    model = session(results / f"{behavior}.onnx")
    status = json.loads((results / "run_logs" / "training_status.json").read_text())
    checkpoint = results.parent.parent / status[behavior]["final_checkpoint"]["auxillary_file_paths"][0]
    for rows in (1, 100):
        feed = random_feed(model, rows)
        outputs = run(model, feed)
        sensors = [x for name, x in feed.items() if name.startswith("obs_")]
        request = {
            "observations": [np.moveaxis(x, 1, -1) if x.ndim == 4 else x for x in sensors],
            "allowed": feed.get("action_masks", np.zeros(0)) > 0,
            "memories": list(feed.get("recurrent_in", np.zeros((rows, 0)))),
        }
        own = probe(act={"checkpoint": checkpoint, **request})
        actions = np.hstack([x for name, x in outputs.items() if name.startswith("deterministic_")])
        np.testing.assert_allclose(actions.ravel(), own["actions"], atol=1e-5)
        np.testing.assert_allclose(outputs.get("recurrent_out", np.zeros(0)).ravel(), own["memories"], atol=1e-5)
    assert load_file(checkpoint)["actor/mlp/0/weight"].dtype == np.float32


@pytest.mark.parametrize(("game", "behavior"), [("pendulum", "Pendulum"), ("corridor", "Corridor")])
def test_onnx_runtime_acts_as_the_trainer(game, behavior, tmp_path):
    _, results = train(tmp_path, TEST_PLAYER, [game], network_settings={"normalize": True})
    assert_acts_as_the_trainer(results, behavior)


@needs_player
@pytest.mark.parametrize("scene", SCENES)
def test_onnx_runtime_acts_as_the_trainer_for_every_sensor(scene, tmp_path):
    _, results = train(tmp_path, PLAYER, ["--scene", scene], **SCENES[scene])
    assert_acts_as_the_trainer(results, scene)


@needs_player
@pytest.mark.parametrize("scene", ["3DBall", "Crawler", "Sorter", "Match3"])
def test_onnx_runtime_acts_as_auto_does_and_every_package_takes_its_model(scene, tmp_path):
    settings = {"trainer_type": "auto", "hyperparameters": {"steps_per_update": 8}, "max_steps": 2500}
    _, results = train(tmp_path, PLAYER, ["--scene", scene], **settings)
    # Packages before 1.9 have no sensor of entities.
    packages = ["1.9.1", "2.0.1", "3.0.0", "4.0.1", *([] if scene == "Sorter" else ["1.0.8", "1.6.0"])]
    for model in results.glob("*.onnx"):
        assert_acts_as_the_trainer(results, model.stem)
        for package in packages:
            path = tmp_path / f"{model.stem}-{package}.onnx"
            lanista("export", results / model.stem, "--package", package, "-o", path)
            session(path)
    assert list(tmp_path.glob("*.onnx"))


def test_a_model_trained_as_deterministic_still_samples_its_plain_output(tmp_path):
    _, results = train(tmp_path, TEST_PLAYER, ["corridor"], network_settings={"deterministic": True})
    lanista("export", results / "Corridor", "--package", "3.0.0", "-o", tmp_path / "model.onnx")
    model = session(tmp_path / "model.onnx")
    feed = {name: np.repeat(row, 2000, axis=0) for name, row in random_feed(model, 1).items()}
    feed["action_masks"][:] = 1
    outputs = run(model, feed)
    assert len(np.unique(outputs["deterministic_discrete_actions"], axis=0)) == 1
    assert len(np.unique(outputs["discrete_actions"], axis=0)) > 1


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    "sensors",
    [[(3, 20, 22), (4,)], [(5,), (3,)], [(5,), (3, 20, 22), (3,), (1, 21, 20), (2,)]],
    ids=str,
)
def test_a_gemm_for_each_part_gives_the_numbers_of_one_over_all(sensors, normalize, tmp_path):
    pytest.importorskip("mlagents")
    from reference import Behavior

    behavior = Behavior(sensors, branches=(3, 2), network_settings={"normalize": normalize})
    behavior.trainer(tmp_path).model_saver.save_checkpoint("B", 0)

    def exported(package):
        path = tmp_path / f"{package}.onnx"
        lanista("export", tmp_path / "B" / "checkpoint.pt", "--package", package, "-o", path)
        nodes = onnx.load(path).graph.node
        joined = {node.output[0] for node in nodes if node.op_type == "Concat"}
        return session(path), any(node.op_type == "Gemm" and node.input[0] in joined for node in nodes)

    whole, has_joined_input = exported("1.9.1")
    assert has_joined_input
    feed = random_feed(whole, 50)
    feed["vector_observation"] *= 4  # Far enough out to be clipped.
    feed["action_masks"][:] = 1
    expected = run(whole, feed)["action"]
    assert expected.std(0).min() > 1e-3
    for package in ("1.0.8", "1.6.0"):
        split, has_joined_input = exported(package)
        assert not has_joined_input
        np.testing.assert_allclose(run(split, feed)["action"], expected, atol=1e-5)


def test_tensorboard_reads_what_the_console_showed(tmp_path):
    output, results = train(tmp_path, TEST_PLAYER, ["pendulum"], max_steps=13000, summary_freq=4000)
    events = EventAccumulator(str(results / "Pendulum"), size_guidance={"histograms": 0}).Reload()
    rewards = events.Scalars("Environment/Cumulative Reward")
    assert [reward.step for reward in rewards] == [4000, 8000, 12000]
    printed = [
        float(line.split("Mean Reward: ")[1].split(". ")[0]) for line in output.splitlines() if "Mean Reward" in line
    ]
    np.testing.assert_allclose([reward.value for reward in rewards], printed, atol=1e-3)
    assert {event.value for event in events.Scalars("Environment/Episode Length")} == {199}
    histogram = events.Histograms("Environment/Cumulative Reward_hist")[0].histogram_value
    assert histogram.num == sum(histogram.bucket) == 16 and histogram.sum / 16 == pytest.approx(rewards[0].value)
    assert b"batch_size:\t64" in events.Tensors("Hyperparameters/text_summary")[0].tensor_proto.string_val[0]
    assert {"Losses/Policy Loss", "Policy/Entropy", "Policy/Extrinsic Value Estimate"} < set(events.Tags()["scalars"])


def test_the_schema_takes_a_dumped_configuration_and_refuses_a_typo(tmp_path):
    schema = json.loads(lanista("schema"))
    _, results = train(tmp_path, TEST_PLAYER, ["teams"], self_play={})
    dumped = yaml.safe_load((results / "configuration.yaml").read_text())
    jsonschema.validate(dumped, schema)
    dumped["default_settings"]["hyperparameters"]["batchsize"] = 1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(dumped, schema)
