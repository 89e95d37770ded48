"""Runs trainers on the same workloads, one after the other, and prints a JSON line for each run."""

import argparse
import ctypes
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from behavior import PACKAGE
from judge import mean_return
from scenes import SCENES
from workloads import WORKLOADS

Json = dict[str, Any]

PLAYER = Path(__file__).resolve().parent / "player"
PR_SET_CHILD_SUBREAPER = 36
LONGEST_RUN_SECONDS = 1800
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Trainer:
    label: str
    command: list[str]


@dataclass(frozen=True)
class Usage:
    status: int
    cpu_seconds: float  # Of the whole process tree.
    peak_mib: float  # Of the top process.


def find_trainer(label: str) -> Trainer:
    """Makes the program's path absolute, since each run has a working folder of its own."""
    if label == "reference":
        return Trainer(label, [str(Path(sys.executable).parent / "mlagents-learn")])
    words = shlex.split(label)
    program = shutil.which(words[0]) if words else None
    if program is None:
        raise argparse.ArgumentTypeError(f"{label!r} is neither 'reference' nor a command that can be run")
    return Trainer(label, [os.path.abspath(program), *words[1:]])


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def wait_for_orphans() -> None:
    """Gives players that outlive their trainer five seconds to end."""
    deadline = time.time() + 5
    while time.time() < deadline:
        try:
            ended, _status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if not ended:
            time.sleep(POLL_SECONDS)


def supervise(command: list[str], folder: Path) -> Usage:
    """Runs a trainer to its end."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # Orphans are adopted, so that their CPU time counts.
    cpu_before = children_cpu_seconds()
    with open(folder / "trainer.log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    deadline = time.time() + LONGEST_RUN_SECONDS
    peak_kib = 0
    while process.poll() is None:
        if time.time() > deadline:
            process.kill()
        found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        if found:
            peak_kib = int(found[1])
        time.sleep(POLL_SECONDS)
    wait_for_orphans()
    return Usage(process.returncode, children_cpu_seconds() - cpu_before, peak_kib / 1024)


def speed(reports: list[Json], usage: Usage, start: float) -> Json:
    """The rate is taken from the players' clocks, so it leaves out the trainer's start-up."""
    decisions = sum(behavior["decisions"] for report in reports for behavior in report["behaviors"].values())
    began = min(report["first_reset" if "first_reset" in report else "end"] for report in reports)
    ended = max(report["end"] for report in reports)
    player_cpu = sum(report["cpu_seconds"] for report in reports)
    return {
        "startup_s": round(began - start, 2),
        "decisions": decisions,
        "decisions_per_s": round(decisions / (ended - began)),
        "trainer_cpu_s": round(usage.cpu_seconds - player_cpu, 2),
        "player_cpu_s": round(player_cpu, 2),
        "peak_mib": round(usage.peak_mib),
    }


def run(trainer: Trainer, name: str, folder: Path, options: argparse.Namespace) -> Json:
    """Trains one workload in `folder`. Only a run that succeeds has an `exported_return`."""
    workload = WORKLOADS[name]
    (folder / "config.yaml").write_text(yaml.safe_dump(workload.config(options.steps)))
    command = [*trainer.command, "config.yaml", "--run-id=run", f"--seed={options.seed}", f"--env={PLAYER}"]
    command += [f"--num-envs={options.num_envs}", f"--base-port={free_port()}", "--no-graphics"]
    command += ["--env-args", "--scene", workload.scene, "--report", str(folder / "report")]
    command += ["--package", options.package, "--step-ms", str(options.step_ms)]

    start = time.time()
    usage = supervise(command, folder)
    wall_seconds = time.time() - start
    reports = [json.loads(path.read_text()) for path in folder.glob("report.*.json")]
    violations = [report["violation"] for report in reports if "violation" in report]
    result: Json = {
        "workload": name,
        "trainer": trainer.label,
        "status": usage.status,
        "folder": str(folder),
        "wall_s": round(wall_seconds, 2),
        "violations": violations,
    }
    if usage.status or violations or not reports:
        return result
    returns = {
        kind.name: round(mean_return(folder / "results" / "run" / f"{kind.name}.onnx", kind, options.package), 3)
        for kind in SCENES[workload.scene]
    }
    return result | speed(reports, usage, start) | {"exported_return": returns}


def new_folder(keep: Path | None, workload: str, position: int) -> Path:
    if keep is None:
        return Path(tempfile.mkdtemp(prefix=f"{workload}-"))
    folder = keep.resolve() / workload / str(position)
    folder.mkdir(parents=True)
    return folder


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    parser.add_argument(
        "trainers", nargs="+", type=find_trainer, help="'reference', or a command such as 'lanista learn'"
    )
    parser.add_argument("-w", "--workload", action="append", choices=WORKLOADS, help="repeatable; all by default")
    parser.add_argument("--steps", type=int, help="in place of the workload's own number")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--num-envs", type=int, default=1)
    parser.add_argument("--step-ms", type=float, default=0, help="the game's own time per decision")
    parser.add_argument("--package", default=PACKAGE, help="the C# package that the player imitates")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the Nth trainer's runs in DIR/<workload>/N")
    options = parser.parse_args()
    options.workload = list(dict.fromkeys(options.workload or WORKLOADS))
    if options.keep is not None:
        for workload in options.workload:
            if (options.keep / workload).exists():
                parser.error(f"{options.keep / workload} already exists; give --keep another folder")
    return options


def main() -> int:
    options = parse_options()
    status = 0
    for workload in options.workload:
        for position, trainer in enumerate(options.trainers, 1):
            result = run(trainer, workload, new_folder(options.keep, workload, position), options)
            if "exported_return" not in result:
                status = 1  # The folder stays, for its `trainer.log`.
            elif options.keep is None:
                shutil.rmtree(result.pop("folder"))
            print(json.dumps(result), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
