"""A stand-in for a Unity player: the client side of the ML-Agents protocol.

It uses Unity's own generated messages and the gRPC C core that Unity ships, and it is as strict as
the C# client: a reply that Unity could not use ends it with a message and status 3.
"""

import argparse
import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from behavior import PACKAGE, Behavior, Violation
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_to_external_pb2_grpc import UnityToExternalProtoStub
from scenes import SCENES
from side_channels import read_parameters, statistic

Exchange = Callable[[UnityMessageProto], UnityMessageProto]

# The trainer's commands.
RESET = 1
QUIT = 2
# The statuses of a message.
OK = 200
CLOSING = 400

FAULTS = {
    "die": "exit without a word",
    "hang": "stop answering",
    "nan": "send a NaN in an observation",
    "stop": "say goodbye, as when Play is stopped",
}


class Quit(Exception):
    """The trainer told the player to end."""


def new_message(status: int = OK) -> UnityMessageProto:
    message = UnityMessageProto()
    message.header.status = status
    return message


def connect(port: int, package: str) -> tuple[Exchange, int]:
    """Makes the first call of the handshake. Returns the call, and the trainer's seed."""
    channel = grpc.insecure_channel(f"localhost:{port}", [("grpc.enable_http_proxy", 0)])
    exchange = UnityToExternalProtoStub(channel).Exchange
    hello = new_message()
    about = hello.unity_output.rl_initialization_output
    about.name = "AcademySingleton"
    about.communication_version = "1.5.0"
    about.package_version = package
    for capability in about.capabilities.DESCRIPTOR.fields:
        setattr(about.capabilities, capability.name, True)
    reply = exchange(hello).unity_input.rl_initialization_input
    if not reply.communication_version.startswith("1."):
        raise Violation(f"communication version {reply.communication_version!r}")
    return exchange, reply.seed


class Player:
    """A scene that is connected to a trainer."""

    def __init__(self, options: argparse.Namespace, exchange: Exchange, seed: int) -> None:
        self.options = options
        self.exchange = exchange
        self.parameters: dict[str, float] = {}
        rng = np.random.default_rng(seed % 2**32)
        games = [kind(rng, self.parameters) for kind in SCENES[options.scene]]
        self.behaviors = [Behavior(game, 1000 * index, options.package) for index, game in enumerate(games)]
        self.announced: set[str] = set()
        self.report: dict[str, Any] = {}

    def play(self) -> None:
        """Ends the handshake, and steps the scene until either side stops."""
        reply = self.exchange(new_message())
        reply.unity_input.rl_input.command = RESET  # Unity resets here, whatever it is told.
        self.obey(reply)
        self.report["first_reset"] = time.time()

        message = new_message()
        for step in itertools.count():
            if step == self.options.die_at:
                os._exit(9)
            if step == self.options.hang_at:
                time.sleep(3600)
            if step == self.options.stop_at:
                self.exchange(new_message(CLOSING))
                return
            present = [behavior for behavior in self.behaviors if step >= behavior.game.joins_at]
            self.request_decisions(message, present, step)
            reply = self.exchange(message)
            message = new_message()
            if self.obey(reply):
                continue
            anyone_ended = self.take_actions(reply, present, message)
            # Unity reports an episode's end either with the next decisions or in a message of its own.
            if anyone_ended and step % 2:
                self.obey(self.exchange(message))
                message = new_message()

    def obey(self, reply: UnityMessageProto) -> bool:
        """Handles a reply's side channels and command. Returns whether the scene was reset."""
        rl_input = reply.unity_input.rl_input
        if reply.header.status != OK or rl_input.command == QUIT:
            raise Quit
        read_parameters(rl_input.side_channel, self.parameters)
        if rl_input.command != RESET:
            return False
        for behavior in self.behaviors:
            behavior.restart(np.arange(behavior.game.count))
        return True

    def request_decisions(self, message: UnityMessageProto, present: list[Behavior], step: int) -> None:
        for behavior in present:
            behavior.write(message, range(behavior.game.count))
            for name in sorted(set(behavior.names) - self.announced):
                self.announced.add(name)
                behavior.announce(message, name)
        output = message.unity_output.rl_output
        if step == self.options.nan_at:
            first_agent = output.agentInfos[present[0].names[0]].value[0]
            first_agent.observations[-1].float_data.data[0] = np.nan
        if step % 100 == 0:
            output.side_channel = statistic("Player/Tick", step)

    def take_actions(self, reply: UnityMessageProto, present: list[Behavior], message: UnityMessageProto) -> bool:
        """Steps the games, and adds the episodes that end to `message`. Returns whether any did."""
        due = time.monotonic() + self.options.pace_ms / 1000
        anyone_ended = False
        for behavior in present:
            continuous, discrete = behavior.read(reply.unity_input.rl_input)
            ended, timed_out = behavior.act(continuous, discrete)
            if len(ended):
                behavior.write(message, ended, timed_out)
                behavior.restart(ended)
                anyone_ended = True
        if self.options.step_ms:
            time.sleep(self.options.step_ms / 1000)
        if self.options.pace_ms:
            time.sleep(max(0, due - time.monotonic()))
        return anyone_ended

    def write_report(self, path: Path) -> None:
        """Writes what happened as JSON. The file appears whole or not at all."""
        self.report.update(end=time.time(), cpu_seconds=time.process_time(), parameters=self.parameters)
        self.report["behaviors"] = {
            behavior.game.name: {
                "decisions": behavior.decisions,
                "returns": behavior.returns,
                "ended_at": behavior.ended_at,
            }
            for behavior in self.behaviors
        }
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(self.report))
        draft.replace(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="player", description=__doc__, allow_abbrev=False)
    parser.add_argument("--mlagents-port", type=int, default=5004)
    parser.add_argument("--scene", choices=SCENES, default="3DBall")
    parser.add_argument("--package", default=PACKAGE, help="the C# package whose image layout to use")
    parser.add_argument("--step-ms", type=float, default=0, help="the game's own time per decision")
    parser.add_argument("--pace-ms", type=float, default=0, help="the same, including the scene's own rules")
    parser.add_argument("--report", help="write what happened to REPORT.<port>.json")
    for fault, effect in FAULTS.items():
        parser.add_argument(f"--{fault}-at", type=int, metavar="STEP", help=effect)
    parser.add_argument("--fault-once", type=Path, help="only the player that creates this file has the fault")
    options, _flags_for_unity = parser.parse_known_args()
    if options.fault_once:
        try:
            options.fault_once.touch(exist_ok=False)
        except FileExistsError:
            for fault in FAULTS:
                setattr(options, f"{fault}_at", None)
    return options


def main() -> int:
    options = parse_options()
    exchange, seed = connect(options.mlagents_port, options.package)
    player = Player(options, exchange, seed)
    try:
        player.play()
    except (Quit, grpc.RpcError):
        pass  # Unity quits in silence too when the trainer goes away.
    except Violation as violation:
        player.report["violation"] = str(violation)
        print(f"player: {violation}", file=sys.stderr)
    if options.report:
        player.write_report(Path(f"{options.report}.{options.mlagents_port}.json"))
    return 3 if "violation" in player.report else 0


if __name__ == "__main__":
    sys.exit(main())
