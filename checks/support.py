"""What the checks share: the programs under test, their optional inputs, and ONNX Runtime."""

import json
import os
import socket
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
REFERENCE = Path(os.environ.get("REFERENCE") or Path(os.environ.get("TMPDIR") or "/tmp") / "mlagents-reference")
BUILD = Path(os.environ.get("LANISTA_BUILD", ROOT / "target" / "debug"))
LANISTA = str(BUILD / "lanista")
TEST_PLAYER = str(BUILD / "lanista-test-player")
PLAYER = ROOT / "bench" / "player" / "player"

# One installation holds both the reference trainer and what the stand-in player runs on.
needs_player = pytest.mark.skipif(not (REFERENCE / "ready").exists(), reason="needs bench/player/setup to be run")
needs_shared = pytest.mark.skipif(not (SHARED / "data").is_dir(), reason="needs Unity's files in ../shared/data")


def lanista(*arguments, cwd=None, status=0):
    done = subprocess.run(
        [LANISTA, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=500, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def probe(**request):
    text = json.dumps(request, default=lambda x: x.ravel().tolist() if isinstance(x, np.ndarray) else str(x))
    done = subprocess.run([BUILD / "lanista-probe"], input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def exported_returns(scene, folder):
    """The mean return of each of a run's models in a scene of the stand-in player."""
    judged = subprocess.check_output([PLAYER.with_name("judge"), scene, folder], text=True)
    return [float(line.split()[1]) for line in judged.splitlines()]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def session(path, check=True):
    if check:
        onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options)


def run(model, feed):
    return dict(zip((output.name for output in model.get_outputs()), model.run(None, feed)))


def random_feed(model, rows, seed=0):
    """Inputs as Unity gives them: entity lists padded with zeros, and masks that allow a branch's first choice."""
    rng = np.random.default_rng(seed)
    feed = {}
    for given in model.get_inputs():
        values = rng.normal(size=(rows, *given.shape[1:]))
        if given.name == "action_masks":
            values = values > -0.8
        elif values.ndim == 4:
            values = rng.integers(256, size=values.shape) / 255
        elif values.ndim == 3 and given.name != "recurrent_in":
            values *= rng.random((*values.shape[:2], 1)) < 0.6
        feed[given.name] = values.astype(np.float32)
    return feed
