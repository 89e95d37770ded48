"""What a game offers to the player: its sensors, its actions and its rules."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

# The protocol's properties of a sensor's dimension.
NONE = 1
TRANSLATIONAL = 2
VARIABLE = 4


@dataclass(frozen=True)
class Sensor:
    """A vector, a list of entities, or an image of shape (channel, height, width)."""

    shape: tuple[int, ...]
    properties: tuple[int, ...] = (NONE,)
    goal: bool = False
    png: bool = False
    mapping: tuple[int, ...] = ()  # The image's channel behind each channel of the PNGs.


def camera(*shape: int, png: bool = True, mapping: tuple[int, ...] = ()) -> Sensor:
    return Sensor(shape, (NONE, TRANSLATIONAL, TRANSLATIONAL), png=png, mapping=mapping)


class Game(ABC):
    """All agents of one behaviour, stepped together. Every array has a row for each agent."""

    name: str
    count: int
    sensors: tuple[Sensor, ...]
    continuous = 0
    branches: tuple[int, ...] = ()
    max_steps = 1000
    joins_at = 0  # The step at which the behaviour first appears.
    teams: np.ndarray | None = None
    groups: np.ndarray | None = None  # With groups, rewards go to the group.

    def __init__(self, rng: np.random.Generator, parameters: dict[str, float]) -> None:
        self.rng = rng
        self.parameters = parameters
        self.age = np.zeros(self.count, int)
        self.setup()

    @abstractmethod
    def setup(self) -> None:
        """Allocates the game's state."""

    @abstractmethod
    def reset(self, who: np.ndarray) -> None:
        """Starts a new episode for the agents with these indices."""

    @abstractmethod
    def observe(self) -> list[np.ndarray]:
        """Returns an array for each sensor. A camera's is `uint8`."""

    @abstractmethod
    def act(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each agent's reward, and whether its episode ended."""

    def forbidden(self) -> np.ndarray | None:
        """Returns which discrete actions are masked, branch after branch, if the game masks any."""
        return None

    def rival(self) -> np.ndarray:
        """Returns every agent's choices as the judge's fixed opponent makes them, which is at random."""
        return self.rng.integers(self.branches, size=(self.count, len(self.branches)))
