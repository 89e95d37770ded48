"""The Windows build under Wine. `.ci/windows` runs this."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import SHARED, free_port, needs_shared

EXE = Path(os.environ["LANISTA_EXE"])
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
    game = ["--num-envs=2", f"--base-port={free_port()}", "--env", "..\\lanista"]
    (folder / "config.yaml").write_text(json.dumps({"default_settings": {"max_steps": 1e12, "summary_freq": 5000}}))
    trainer = start(folder, "learn", "config.yaml", "--run-id=ré sumé", *game)
    until(trainer, "Step: 5000")
    trainer.send_signal(2)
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
    flags = ["--export-to=Assets", "--stop-after=30s", f"--base-port={free_port()}", "--env", EXE]
    trainer = start(folder, "learn", "config.yaml", *flags)
    assert "Pendulum.onnx" in until(trainer, "cannot write")
    assert model.read_text() == "old"

    trainer.send_signal(2)
    time.sleep(1)
    holder.communicate(b"\r\n")
    finish(trainer)
    assert list(model.parent.iterdir()) == [model]
    assert model.read_bytes() == (folder / "results" / "ppo" / "Pendulum.onnx").read_bytes()


@needs_shared
def test_3dball_is_learnt_across_a_kill(folder):
    official = (SHARED / "data" / "configs" / "ppo" / "3DBall.yaml").read_text()
    (folder / "config.yaml").write_text(official.replace("500000", "200000\n    checkpoint_interval: 50000"))
    saved = None
    for flags in ([], ["--resume"]):
        port = free_port()
        trainer = start(folder, "learn", "config.yaml", "--seed=1", f"--port-of-editor={port}", *flags)
        until(trainer, "Listening on port")
        player = subprocess.Popen([SHARED / "player" / "player", f"--mlagents-port={port}"])
        if flags:
            assert f"Resuming training from step {saved}." in finish(trainer)
        else:
            saved = Path(until(trainer, "Exported").strip()).stem.split("-")[-1]
            trainer.kill()
        player.wait(60)
    judge = [sys.executable, "-B", SHARED / "player" / "judge.py", "3DBall", folder / "results" / "ppo"]
    judged = subprocess.check_output(judge, text=True)
    print(judged)
    assert float(judged.split()[1]) >= 85
