"""The Windows build under Wine. `.ci/windows` runs this."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import PLAYER, exported_returns, free_port, needs_player

EXE = Path(os.environ["LANISTA_EXE"])
TEST_PLAYER = EXE.with_name("lanista-test-player.exe")
WINE = os.environ | {"WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}


@pytest.fixture
def folder(request):
    (EXE.parent / request.node.name).mkdir()
    return EXE.parent / request.node.name


def start(folder, *arguments):
    command = ["wine", EXE, *map(str, arguments)]
    return subprocess.Popen(command, cwd=folder, env=WINE, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True)


def until(trainer, words):
    return next(line for line in trainer.stdout if words in line)


def finish(trainer):
    output = trainer.communicate(timeout=200)[0]
    assert trainer.returncode == 0, output
    return output


def test_the_demo_runs(folder):
    finish(start(folder, "demo"))
    assert (folder / "results" / "demo" / "Pendulum.onnx").exists()


def test_exe_players_are_found_without_the_extension_and_ctrl_c_saves(folder):
    game = ["--num-envs=2", f"--base-port={free_port()}", "--env", "..\\lanista-test-player", "--env-args", "pendulum"]
    (folder / "config.yaml").write_text(json.dumps({"default_settings": {"max_steps": 1e12, "summary_freq": 5000}}))
    trainer = start(folder, "learn", "config.yaml", "--run-id=ré sumé", *game)
    until(trainer, "Step: 5000")
    trainer.send_signal(signal.SIGINT)
    assert "Learning was interrupted" in finish(trainer)
    assert (folder / "results" / "ré sumé" / "Pendulum.onnx").exists()


def hold_open(path):
    command = ["wine", EXE.with_name("hold.exe"), path.name]
    holder = subprocess.Popen(command, cwd=path.parent, env=WINE, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert b"held" in holder.stdout.readline()
    return holder


def test_a_model_that_is_held_open_stays_whole_and_is_replaced_once_let_go(folder):
    (folder / "Assets").mkdir()
    model = folder / "Assets" / "Pendulum.onnx"
    model.write_text("old")
    settings = {"max_steps": 1e12, "checkpoint_interval": 5000}
    (folder / "config.yaml").write_text(json.dumps({"default_settings": settings}))
    holder = hold_open(model)
    flags = ["--export-to=Assets", "--stop-after=30s", f"--base-port={free_port()}"]
    trainer = start(folder, "learn", "config.yaml", *flags, "--env", TEST_PLAYER, "--env-args", "pendulum")
    assert "Pendulum.onnx" in until(trainer, "cannot write")
    assert model.read_text() == "old"

    trainer.send_signal(signal.SIGINT)
    time.sleep(1)
    holder.communicate(b"\r\n")
    finish(trainer)
    assert list(model.parent.iterdir()) == [model]
    assert model.read_bytes() == (folder / "results" / "ppo" / "Pendulum.onnx").read_bytes()


@needs_player
def test_3dball_is_learnt_across_a_kill(folder):
    settings = {
        "hyperparameters": {"batch_size": 64, "buffer_size": 12_000, "beta": 0.001, "lambd": 0.99},
        "network_settings": {"normalize": True},
        "time_horizon": 1000,
        "max_steps": 200_000,
        "checkpoint_interval": 50_000,
    }
    (folder / "config.yaml").write_text(json.dumps({"behaviors": {"3DBall": settings}}))
    saved = None
    for flags in ([], ["--resume"]):
        port = free_port()
        trainer = start(folder, "learn", "config.yaml", "--seed=1", f"--port-of-editor={port}", *flags)
        until(trainer, "Listening on port")
        player = subprocess.Popen([PLAYER, f"--mlagents-port={port}"])
        if flags:
            assert f"Resuming training from step {saved}." in finish(trainer)
        else:
            saved = Path(until(trainer, "Exported").strip()).stem.split("-")[-1]
            trainer.kill()
        player.wait(60)
    (mean_return,) = exported_returns("3DBall", folder / "results" / "ppo")
    assert mean_return >= 85
