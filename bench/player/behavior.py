"""A game's agents as the protocol sees them: observations out, checked actions in, and the returns so far."""

import functools
import io
from collections.abc import Iterable

import numpy as np
from game import Game, Sensor
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_rl_input_pb2 import UnityRLInputProto
from PIL import Image

PACKAGE = "4.0.1"  # The version of Unity's C# package that is imitated by default.
PNG_COMPRESSION = 1


class Violation(Exception):
    """The trainer sent something that the real client could not use."""


@functools.lru_cache(maxsize=4096)
def png(pixels: bytes, height: int, width: int) -> bytes:
    file = io.BytesIO()
    Image.frombytes("RGB", (width, height), pixels).save(file, "PNG")
    return file.getvalue()


def compress(sensor: Sensor, image: np.ndarray) -> bytes:
    """Returns a PNG for every three channels, one after the other."""
    planes = image[sensor.mapping, :] if sensor.mapping else image
    files = []
    for first in range(0, len(planes), 3):
        pixels = np.stack(list(planes[first : first + 3]), -1)
        files.append(png(pixels.tobytes(), *sensor.shape[1:]))
    return b"".join(files)


class Behavior:
    """One game's agents, whose ids count up from `first_id`."""

    def __init__(self, game: Game, first_id: int, package: str = PACKAGE) -> None:
        self.game = game
        self.first_id = first_id
        version = tuple(int(part) for part in package.split("-")[0].split("."))
        # Packages 3.0.0 to 4.0.0 declare an image channels-first, yet send its floats channels-last.
        self.declares_channels_last = version < (3,)
        self.sends_channels_last = version < (4, 0, 1)
        teams = np.zeros(game.count, int) if game.teams is None else game.teams
        self.names = [f"{game.name}?team={team}" for team in teams]
        self.reward = np.zeros(game.count)
        self.episode_return = np.zeros(game.count)
        self.returns: list[float] = []
        self.ended_at: list[int] = []  # The count of decisions at which each of `returns` was complete.
        self.decisions = 0

    def restart(self, who: np.ndarray) -> None:
        """Starts a new episode for these agents."""
        self.game.age[who] = 0
        self.reward[who] = 0
        self.episode_return[who] = 0
        self.game.reset(who)

    def announce(self, message: UnityMessageProto, name: str) -> None:
        """Adds the action spec, which Unity sends with a team's first observations."""
        brain = message.unity_output.rl_initialization_output.brain_parameters.add()
        brain.brain_name = name
        brain.is_training = True
        brain.action_spec.num_continuous_actions = self.game.continuous
        brain.action_spec.num_discrete_actions = len(self.game.branches)
        brain.action_spec.discrete_branch_sizes.extend(self.game.branches)

    def write(self, message: UnityMessageProto, who: Iterable[int], timed_out: np.ndarray | None = None) -> None:
        """Adds these agents' requests for a decision or, given `timed_out`, the ends of their episodes."""
        game = self.game
        done = timed_out is not None
        views = game.observe()
        forbidden = None if done else game.forbidden()
        for agent in who:
            info = message.unity_output.rl_output.agentInfos[self.names[agent]].value.add(
                id=self.first_id + agent, done=done, max_step_reached=timed_out is not None and bool(timed_out[agent])
            )
            if game.groups is None:
                info.reward = self.reward[agent]
            else:
                info.group_id = game.groups[agent]
                info.group_reward = self.reward[agent]
            if forbidden is not None:
                info.action_mask.extend(forbidden[agent].tolist())
            for number, (sensor, view) in enumerate(zip(game.sensors, views)):
                is_image = len(sensor.shape) == 3
                first_axis = 1 if is_image and self.declares_channels_last else 0
                observation = info.observations.add(
                    name=f"sensor{number}",
                    shape=sensor.shape[first_axis:] + sensor.shape[:first_axis],
                    dimension_properties=sensor.properties[first_axis:] + sensor.properties[:first_axis],
                    observation_type=int(sensor.goal),
                )
                if sensor.png:
                    observation.compression_type = PNG_COMPRESSION
                    observation.compressed_channel_mapping.extend(sensor.mapping)
                    observation.compressed_data = compress(sensor, view[agent])
                else:
                    values = view[agent] / 255 if view.dtype == np.uint8 else view[agent]
                    if is_image and self.sends_channels_last:
                        values = np.moveaxis(values, 0, -1)
                    observation.float_data.data.extend(values.ravel().tolist())

    def read(self, rl_input: UnityRLInputProto) -> tuple[np.ndarray, np.ndarray]:
        """Returns the continuous and discrete actions that the trainer chose."""
        game = self.game
        by_team = {}
        for name in set(self.names):
            actions = rl_input.agent_actions[name].value
            if len(actions) != self.names.count(name):
                raise Violation(f"{name}: {len(actions)} actions for {self.names.count(name)} agents")
            by_team[name] = iter(actions)
        chosen = [next(by_team[name]) for name in self.names]
        continuous = np.array([action.continuous_actions[:] for action in chosen])
        discrete = np.array([action.discrete_actions[:] for action in chosen], int)
        if continuous.shape[1:] != (game.continuous,) or discrete.shape[1:] != (len(game.branches),):
            raise Violation(f"{game.name}: actions of the wrong size")
        return continuous, discrete

    def check(self, continuous: np.ndarray, discrete: np.ndarray) -> None:
        """Refuses actions that no policy may choose."""
        game = self.game
        if not np.isfinite(continuous).all():
            raise Violation(f"{game.name}: a continuous action is not finite")
        if game.branches and ((discrete < 0) | (discrete >= game.branches)).any():
            raise Violation(f"{game.name}: a discrete action is out of range")
        forbidden = game.forbidden()
        if forbidden is not None:
            columns = discrete + np.cumsum((0, *game.branches[:-1]))
            if np.take_along_axis(forbidden, columns, 1).any():
                raise Violation(f"{game.name}: a masked action was chosen")

    def act(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Steps the game. Returns the indices of the agents whose episode ended, and a mask of those out of time."""
        self.check(continuous, discrete)
        game = self.game
        reward, terminal = game.act(continuous, discrete)
        self.reward = reward.astype(float)
        self.episode_return += reward
        self.decisions += game.count
        game.age += 1
        timed_out = (game.age >= game.max_steps) & ~terminal
        ended = np.flatnonzero(terminal | timed_out)
        self.returns += self.episode_return[ended].tolist()
        self.ended_at += [self.decisions] * len(ended)
        return ended, timed_out
