"""The binary against the independent stand-in for a Unity player, and on a run of the reference trainer."""

import json
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import LANISTA, PLAYER, REFERENCE, exported_returns, free_port, lanista, needs_player

pytestmark = needs_player


def command(folder, *player_arguments, flags=(), parameters=None, **settings):
    defaults = {"max_steps": 6000, "summary_freq": 2000, "hyperparameters": {"batch_size": 64, "buffer_size": 512}}
    config = {"default_settings": defaults | settings, "environment_parameters": parameters or {}}
    (folder / "config.yaml").write_text(json.dumps(config))
    game = ["--env", PLAYER, "--env-args", "--report", folder / "report", *player_arguments]
    return ["learn", "config.yaml", "--seed=1", f"--base-port={free_port()}", *map(str, [*flags, *game])]


def reports(folder):
    found = [json.loads(path.read_text()) for path in sorted(folder.glob("report.*.json"))]
    assert not any("violation" in report for report in found)
    return found


def test_3dball_is_learnt():
    compare = [PLAYER.with_name("compare"), shlex.join([LANISTA, "learn"]), "-w", "ball-ppo"]
    result = json.loads(subprocess.check_output(compare))
    assert result["exported_return"]["3DBall"] >= 85


def test_compare_keeps_each_trainers_run_and_never_overwrites_one(tmp_path):
    trainers = [shlex.join([LANISTA, "learn"])] * 2
    compare = [PLAYER.with_name("compare"), *trainers, "-w", "hallway-ppo", "--steps=2000", "--keep=runs"]
    lines = subprocess.check_output(compare, cwd=tmp_path).splitlines()
    folders = [tmp_path / "runs" / "hallway-ppo" / position for position in ("1", "2")]
    assert [json.loads(line)["folder"] for line in lines] == [str(folder) for folder in folders]
    first, second = ((folder / "results" / "run" / "Hallway.onnx").read_bytes() for folder in folders)
    assert first == second
    again = subprocess.run(compare, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert again.returncode == 2 and "already exists" in again.stderr


@pytest.mark.parametrize("package", ["2.0.1", "3.0.0", "4.0.1"])
def test_an_uncompressed_board_is_learnt_from_each_package(package, tmp_path):
    network = {"vis_encode_type": "fully_connected", "hidden_units": 32}
    rates = {"batch_size": 64, "buffer_size": 256, "learning_rate": 1e-3}
    settings = {
        "max_steps": 12000,
        "network_settings": network,
        "hyperparameters": rates,
        "reward_signals": {"extrinsic": {"gamma": 0}},
    }
    lanista(*command(tmp_path, "--scene", "Match3", "--package", package, **settings), cwd=tmp_path)
    assert min(exported_returns("Match3", tmp_path / "results" / "ppo")) > 0.65


@pytest.mark.parametrize("fault", ["die", "hang", "stop"])
def test_one_of_three_players_is_restarted_and_the_others_go_on(fault, tmp_path):
    faulty = [f"--{fault}-at", 20, "--fault-once", tmp_path / "once", "--step-ms", 5]
    flags = ["--num-envs=3", "--timeout-wait=4"]
    output = lanista(
        *command(tmp_path, *faulty, flags=flags, max_steps=35000 if fault == "hang" else 15000), cwd=tmp_path
    )
    assert output.count("Restarting worker[") == 1 and output.count("Connected to Unity") == 4
    assert len(reports(tmp_path)) == 3


@pytest.mark.parametrize(("fault", "status"), [("die", 1), ("hang", 1), ("stop", 0)])
def test_past_the_restart_limit_the_run_is_saved_and_ends(fault, status, tmp_path):
    output = lanista(*command(tmp_path, f"--{fault}-at", 100, flags=["--timeout-wait=3"]), cwd=tmp_path, status=status)
    assert output.count("Restarting worker[0]") == 1
    assert ("more often than --restarts-rate-limit-n allows" in output) == bool(status)
    assert (tmp_path / "results" / "ppo" / "3DBall.onnx").exists()


def test_a_nan_costs_one_trajectory(tmp_path):
    output = lanista(*command(tmp_path, "--nan-at", 50), cwd=tmp_path)
    assert '"3DBall": value 0 of sensor 0 ("sensor0") of agent 0 is NaN' in output
    assert reports(tmp_path)


def test_stopping_play_saves_and_another_play_goes_on(tmp_path):
    port = free_port()
    arguments = command(tmp_path, max_steps=10**9)
    editor = [LANISTA, *arguments[: arguments.index("--env")], f"--port-of-editor={port}", "--timeout-wait=5"]
    trainer = subprocess.Popen(editor, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    steps = []
    next(line for line in trainer.stdout if f"Listening on port {port}" in line)
    for _ in range(2):
        subprocess.run([PLAYER, f"--mlagents-port={port}", "--stop-at=300"], check=True, timeout=60)
        exported = next(line for line in trainer.stdout if "Exported" in line)
        steps.append(int(Path(exported.split()[-1]).stem.split("-")[-1]))
    assert trainer.wait(60) == 0 and steps[1] > steps[0] > 2500


def test_a_hung_player_does_not_outlive_a_killed_trainer(tmp_path):
    def is_running():
        return (
            subprocess.run(["pgrep", "-f", f"player.py.*{tmp_path}"], capture_output=True, check=False).returncode == 0
        )

    trainer = subprocess.Popen([LANISTA, *command(tmp_path, "--hang-at", 5)], cwd=tmp_path, stdout=subprocess.PIPE)
    next(line for line in trainer.stdout if b"Connected new brain" in line)
    assert is_running()
    trainer.send_signal(signal.SIGKILL)
    deadline = time.time() + 10
    while is_running():
        assert time.time() < deadline


def test_lessons_reach_the_game(tmp_path):
    criteria = {"behavior": "Sorter", "measure": "progress", "threshold": 0.5, "require_reset": True}
    lessons = [{"name": "Few", "value": 2, "completion_criteria": criteria}, {"name": "Many", "value": 7}]
    parameters = {
        "num_tiles": {"curriculum": lessons},
        "mass": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 0.5}},
    }
    output = lanista(*command(tmp_path, "--scene", "Sorter", parameters=parameters, max_steps=1000), cwd=tmp_path)
    assert "Parameter 'num_tiles' is in lesson 'Many' and has value 'Float: value=7.0'." in output
    assert reports(tmp_path)[0]["parameters"] == {"num_tiles": 7, "mass": 0.5}


def test_a_run_of_the_reference_is_resumed_with_its_lesson_and_elo_and_its_files_are_kept(tmp_path):
    criteria = {"behavior": "SoccerTwos", "measure": "progress", "threshold": 0.5}
    lessons = {
        "wall": {
            "curriculum": [{"name": "Low", "value": 1, "completion_criteria": criteria}, {"name": "High", "value": 2}]
        }
    }
    settings = {
        "trainer_type": "poca",
        "self_play": {},
        "keep_checkpoints": 1,
        "network_settings": {"hidden_units": 16},
    }
    rated = {**settings, "self_play": {"initial_elo": 1500}}
    first = command(tmp_path, "--scene", "SoccerTwos", parameters=lessons, max_steps=1200, **rated)
    python_trainer = [REFERENCE / "bin" / "mlagents-learn", *first[1:]]
    subprocess.run(python_trainer, cwd=tmp_path, check=True, capture_output=True)
    results = tmp_path / "results" / "ppo"
    before = {path: path.read_bytes() for path in results.rglob("*") if path.is_file()}
    status = json.loads(before[results / "run_logs" / "training_status.json"])["SoccerTwos"]

    for steps in (1200, 4000):
        again = command(
            tmp_path, "--scene", "SoccerTwos", flags=["--resume"], parameters=lessons, max_steps=steps, **settings
        )
        output = lanista(*again, cwd=tmp_path)
        assert f"Resuming training from step {status['final_checkpoint']['steps']}." in output and "'Low'" not in output
        if steps == 1200:
            assert before == {path: path.read_bytes() for path in before}, "no step was trained"
    # Each game moves the rating by less than one point, and a new league would start at 1200.
    elo = float(lanista("inspect", results / "SoccerTwos").split("ELO ")[1].split(",")[0])
    assert abs(elo - status["elo"]) < 100 < status["elo"] - 1200
    for path, content in before.items():
        assert content in [
            kept.read_bytes() for kept in (path, results / "before_lanista" / path.name) if kept.exists()
        ], path
    assert all(path.read_bytes() == content for path, content in before.items() if path.parent.name == "SoccerTwos")
    assert "SoccerTwos" in lanista("report", results, "-o", tmp_path / "r.html") + (tmp_path / "r.html").read_text()
