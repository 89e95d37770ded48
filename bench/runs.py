"""Times whole runs, through the library and through the command. Give words to run only the cases that have one.

Words that start with `--` are flags for the command, such as `--devices=gpu:0`.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

Json = dict[str, Any]
BUILD = Path(os.environ.get("LANISTA_BUILD", Path(__file__).resolve().parent.parent / "target" / "release"))
FLAGS = [word for word in sys.argv[1:] if word.startswith("--")]

VECTOR = {"vector": {"len": 45}}
CAMERA = {"image": {"height": 48, "width": 56, "channels": 3}}
BOARD = {"image": {"height": 11, "width": 7, "channels": 5}}
ENTITIES = {"entities": {"capacity": 7, "features": 11}}


def scene(steps: int, *kinds: Json, areas: int = 12, group: int = 1, goal: bool = False, **settings: Any) -> Json:
    sensors = [{"name": "", "kind": kind, "goal": False} for kind in kinds or [VECTOR]]
    if goal:
        sensors.append({"name": "", "kind": {"vector": {"len": 3}}, "goal": True})
    spec = {"sensors": sensors, "actions": {"continuous": 3, "branches": [3, 2]}}
    return {"spec": spec, "areas": areas, "group": group, "seed": 1, "settings": {"max_steps": steps, **settings}}


def network(**settings: Any) -> Json:
    return {"network_settings": settings}


def signal(name: str, **own: Any) -> Json:
    return {"reward_signals": {"extrinsic": {}, name: own}}


def sac(**own: Any) -> Json:
    """`tau` marks these as SAC's."""
    return {"trainer_type": "sac", "hyperparameters": {"tau": 0.005, "steps_per_update": 10} | own}


def auto(**own: Any) -> Json:
    """`steps_per_update` makes the work the same on every machine."""
    return {"trainer_type": "auto", "hyperparameters": {"steps_per_update": 1} | own}


def pendulum(steps: int, areas: int, hyperparameters: Json, gamma: float, **settings: Any) -> Json:
    """With the sizes of RLtools' examples."""
    constant = {"learning_rate": 1e-3, "learning_rate_schedule": "constant"}
    settings |= {"hyperparameters": constant | hyperparameters, "reward_signals": {"extrinsic": {"gamma": gamma}}}
    settings |= network(hidden_units=64, normalize=areas > 1)
    return {"areas": areas, "seed": 1, "settings": {"max_steps": steps, **settings}}


LIBRARY = {
    "pendulum-ppo": pendulum(
        307_200, 4, {"batch_size": 256, "buffer_size": 4095, "num_epoch": 2, "beta": 0}, 0.9, time_horizon=1024
    ),
    "pendulum-sac": pendulum(
        10_000, 1, {"batch_size": 100, "init_entcoef": 0.5, "buffer_init_steps": 100}, 0.99, trainer_type="sac"
    ),
    "ppo": scene(220_000),
    "ppo-buffer-x10": scene(220_000, hyperparameters={"batch_size": 10_240, "buffer_size": 102_400}),
    "ppo-steps-x10": scene(2_200_000),
    "ppo-layers-x10": scene(55_000, **network(num_layers=20)),
    "ppo-units-x10": scene(22_000, **network(hidden_units=1280)),
    "ppo-agents-1": scene(110_000, areas=1),
    "ppo-agents-100": scene(220_000, areas=100),
    "ppo-agents-1000": scene(220_000, areas=1000),
    "ppo-memory": scene(55_000, **network(memory={})),
    "ppo-entities": scene(22_000, VECTOR, ENTITIES),
    "ppo-goal": scene(22_000, goal=True),
    "ppo-simple": scene(22_000, CAMERA),
    "ppo-nature": scene(22_000, CAMERA, **network(vis_encode_type="nature_cnn")),
    "ppo-resnet": scene(11_000, CAMERA, **network(vis_encode_type="resnet")),
    "ppo-match3": scene(22_000, BOARD, **network(vis_encode_type="match3")),
    "ppo-flat": scene(55_000, BOARD, **network(vis_encode_type="fully_connected")),
    "ppo-curiosity": scene(110_000, **signal("curiosity")),
    "ppo-rnd": scene(110_000, **signal("rnd")),
    "ppo-gail": scene(110_000, **signal("gail", demo_path="x")),
    "ppo-cloning": scene(110_000, behavioral_cloning={"demo_path": "x"}),
    "sac": scene(20_000, **sac()),
    "sac-buffer": scene(60_000, **sac(steps_per_update=300)),
    "sac-buffer-x10": scene(600_000, **sac(steps_per_update=300, buffer_size=500_000)),
    "sac-units-x10": scene(2000, **sac(), **network(hidden_units=1280)),
    "sac-simple": scene(3000, CAMERA, **sac()),
    "poca": scene(55_000, areas=4, group=3, trainer_type="poca"),
    "poca-group-x10": scene(22_000, areas=1, group=30, trainer_type="poca"),
}
CRAWLER: Json = {"hyperparameters": {"batch_size": 2048, "buffer_size": 20_480}}
CRAWLER |= network(hidden_units=512, num_layers=3)
# Each with its number of players.
COMMAND = {
    "command-agents-1": (1, scene(55_000, areas=1)),
    "command-agents-12": (1, scene(220_000)),
    "command-agents-12-slow": (1, scene(44_000) | {"step_ms": 1}),
    "command-agents-1000": (1, scene(220_000, areas=1000)),
    "command-players-4": (4, scene(220_000)),
    "command-players-16": (16, scene(220_000)),
    "command-slow-players-16": (16, scene(110_000) | {"step_ms": 6}),
    "command-behaviors-6": (1, scene(55_000) | {"others": 5}),
    "command-camera": (1, scene(22_000, CAMERA)),
    "command-units-x10": (1, scene(22_000, **network(hidden_units=1280))),
    "command-learn-crawler": (1, scene(105_000, {"vector": {"len": 243}}, **CRAWLER)),
    "command-learn-resnet": (1, scene(11_000, CAMERA, **network(vis_encode_type="resnet"))),
    "command-learn-auto": (1, scene(6000, **auto())),
    "command-learn-auto-wide": (1, scene(4000, **auto(critic_units=256))),
}


def measure(command: list[Any], folder: Path | None = None) -> tuple[str, Json]:
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    output = "".join(process.stdout or [])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(output)
    return output, {"seconds": time.perf_counter() - start, "peak_mib": usage.ru_maxrss / 1024}


def through_library(case: Json) -> Json:
    output, figures = measure([BUILD / "scene", "train", json.dumps(case)])
    return figures | {key: value for key, value in json.loads(output).items() if key != "return" or "spec" not in case}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def against_no_trainer(case: Json) -> Json:
    """The floor under `through_command`: the same player, answered at once."""
    with tempfile.NamedTemporaryFile("r") as report:
        port = str(free_port())
        steps = case["settings"]["max_steps"]
        with subprocess.Popen([BUILD / "scene", "answer", port, str(steps)], stdout=subprocess.DEVNULL):
            time.sleep(0.2)
            _, figures = measure([BUILD / "scene", "--mlagents-port", port, json.dumps(case | {"report": report.name})])
        return {"seconds": figures["seconds"], "steps": steps} | json.load(report)


def through_command(players: int, case: Json) -> Json:
    """Resuming a finished run starts up, loads, saves and ends."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = [f"--base-port={free_port()}", f"--num-envs={players}", "--seed=1", *FLAGS]
        (folder / "config.yaml").write_text(json.dumps({"default_settings": case["settings"]}))
        game = ["--env", BUILD / "scene", "--env-args", json.dumps(case | {"report": str(folder / "report")})]
        _, figures = measure([BUILD / "lanista", "learn", "config.yaml", *flags, *game], folder)
        waits = json.loads((folder / "report").read_text().splitlines()[0])
        _, again = measure([BUILD / "lanista", "learn", "config.yaml", "--resume", *flags, *game], folder)
        steps = case["settings"]["max_steps"] * (1 + case.get("others", 0))
        return figures | waits | {"steps": steps, "resume_ms": 1e3 * again["seconds"]}


if __name__ == "__main__":
    runs = {name: partial(through_library, case) for name, case in LIBRARY.items()}
    runs |= {name: partial(through_command, *case) for name, case in COMMAND.items()}
    runs |= {f"{name}-floor": partial(against_no_trainer, COMMAND[name][1]) for name in COMMAND if "agents-12" in name}
    words = [word for word in sys.argv[1:] if word not in FLAGS]
    for name, run in runs.items():
        if not words or any(word in name for word in words):
            found = run()
            found["steps_per_s"] = found["steps"] / found["seconds"]
            print(f"{name:28}", *(f"{key}={round(value, 2 if value < 100 else None)}" for key, value in found.items()))
