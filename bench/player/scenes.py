"""Small learnable games with the sensors, actions and agent counts of Unity's example scenes.

Only the shapes are Unity's, so that its example configs apply unchanged. The rules are much simpler.
"""

import numpy as np
from game import NONE, VARIABLE, Game, Sensor, camera


def widen(core: np.ndarray, width: int) -> np.ndarray:
    """Repeats the informative columns to fill a sensor of the example's width."""
    repeats = (width + core.shape[1] - 1) // core.shape[1]
    return np.tile(core, (1, repeats))[:, :width]


class Ball(Game):
    """Keep a ball on a tilting plate. Best return: 100."""

    name = "3DBall"
    count = 12
    continuous = 2
    sensors = (Sensor((8,)),)

    def setup(self) -> None:
        self.tilt = np.zeros((self.count, 2))
        self.position = np.zeros((self.count, 2))
        self.speed = np.zeros((self.count, 2))

    def reset(self, who: np.ndarray) -> None:
        self.tilt[who] = self.rng.uniform(-0.17, 0.17, (len(who), 2))
        self.position[who] = self.rng.uniform(-1.5, 1.5, (len(who), 2))
        self.speed[who] = 0

    def observe(self) -> list[np.ndarray]:
        return [np.hstack([self.tilt / 2, self.position, self.speed, self.position * self.tilt])]

    def act(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.tilt = np.clip(self.tilt + 0.17 * np.clip(continuous, -1, 1), -0.5, 0.5)
        self.speed += 0.7 * np.sin(self.tilt)
        self.position += 0.1 * self.speed
        fell = np.abs(self.position).max(1) > 2.5
        return np.where(fell, -1.0, 0.1), fell


class Crawler(Game):
    """Hold twenty joints at a target pose. Best return: about 95."""

    name = "Crawler"
    count = 10
    continuous = 20
    max_steps = 100
    sensors = (Sensor((126,)), Sensor((32,)))

    def setup(self) -> None:
        self.pose = np.zeros((self.count, 20))
        self.target = np.zeros((self.count, 20))
        self.gait = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 20))

    def reset(self, who: np.ndarray) -> None:
        self.pose[who] = 0
        self.target[who] = self.rng.uniform(-1, 1, (len(who), 2)) @ self.gait

    def observe(self) -> list[np.ndarray]:
        return [widen(self.pose, 126), widen(self.target, 32)]

    def act(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.pose += 0.5 * (np.clip(continuous, -1, 1) - self.pose)
        error = np.square(self.pose - self.target).mean(1)
        return np.exp(-10 * error), np.zeros(self.count, bool)


class Grid(Game):
    """Walk to the corner whose colour the goal signal names, seen by a camera. Best return: about 0.96."""

    name = "GridWorld"
    count = 9
    branches = (5,)
    max_steps = 100
    sensors = (camera(3, 64, 84), Sensor((2,), goal=True))
    CORNERS = np.array([[0, 0], [0, 4], [4, 0], [4, 4]])
    MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])

    def setup(self) -> None:
        self.position = np.zeros((self.count, 2), int)
        self.marks = np.zeros((self.count, 2, 2), int)
        self.wanted = np.zeros(self.count, int)

    def reset(self, who: np.ndarray) -> None:
        for i in who:
            self.marks[i] = self.CORNERS[self.rng.permutation(4)[:2]]
        self.position[who] = self.rng.integers(1, 4, (len(who), 2))
        self.wanted[who] = self.rng.integers(2, size=len(who))

    def observe(self) -> list[np.ndarray]:
        view = np.zeros((self.count, 3, 64, 84), np.uint8)
        for i in range(self.count):
            for colour, (y, x) in enumerate([*self.marks[i], self.position[i]]):
                view[i, colour, 2 + 12 * y : 14 + 12 * y, 2 + 16 * x : 18 + 16 * x] = 255
        return [view, np.eye(2)[self.wanted]]

    def forbidden(self) -> np.ndarray:
        after = self.position[:, None] + self.MOVES
        return ((after < 0) | (after > 4)).any(2)

    def act(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.position += self.MOVES[discrete[:, 0]]
        on_mark = (self.marks == self.position[:, None]).all(2)
        right = on_mark[np.arange(self.count), self.wanted]
        ended = on_mark.any(1)
        return np.where(right, 1.0, np.where(ended, -1.0, -0.01)), ended


class Hallway(Game):
    """Recall a cue eight steps later. Best return: 1; without memory: 0.45."""

    name = "Hallway"
    count = 16
    branches = (5,)
    sensors = (Sensor((105,)), Sensor((3,)))

    def setup(self) -> None:
        self.cue = np.zeros(self.count, int)

    def reset(self, who: np.ndarray) -> None:
        self.cue[who] = self.rng.integers(2, size=len(who))

    def observe(self) -> list[np.ndarray]:
        seen = np.eye(2)[self.cue] * (self.age < 2)[:, None]
        return [widen(np.c_[seen, self.age == 9], 105), widen(self.age[:, None] / 10, 3)]

    def act(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        end = self.age == 9
        return end * np.where(discrete[:, 0] == self.cue + 1, 1.0, -0.1), end


class Sorter(Game):
    """Name the label of the lowest of `num_tiles` tiles. Best return: 1; at random: 0.33."""

    name = "Sorter"
    count = 9
    branches = (3, 3, 3)
    max_steps = 10
    sensors = (Sensor((20, 23), (VARIABLE, NONE)), Sensor((4,)))

    def setup(self) -> None:
        self.tiles = np.zeros((self.count, 20, 23))
        self.answer = np.zeros(self.count, int)

    def reset(self, who: np.ndarray) -> None:
        most = int(self.parameters.get("num_tiles", 5))
        for i in who:
            tiles = self.rng.integers(1, most + 1)
            numbers = self.rng.permutation(20)[:tiles]
            labels = self.rng.integers(3, size=tiles)
            self.tiles[i] = 0
            self.tiles[i, np.arange(tiles), numbers] = 1
            self.tiles[i, np.arange(tiles), 20 + labels] = 1
            self.answer[i] = labels[numbers.argmin()]

    def observe(self) -> list[np.ndarray]:
        return [self.tiles, np.zeros((self.count, 4))]

    def act(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reward = 0.1 * (discrete[:, 0] == self.answer)
        self.reset(np.arange(self.count))
        return reward, np.zeros(self.count, bool)


class Soccer(Game):
    """Two against two on eight fields: a kick in the cued direction moves the ball. Win: 1."""

    name = "SoccerTwos"
    count = 32
    branches = (3, 3, 3)
    max_steps = 60
    sensors = (Sensor((264,)), Sensor((72,)))
    teams: np.ndarray = np.arange(32) // 2 % 2
    groups = np.arange(32) // 2 + 1

    def setup(self) -> None:
        self.ball = np.zeros(8)
        self.side = 1 - 2 * self.teams
        self.cue = np.zeros(32, int)

    def reset(self, who: np.ndarray) -> None:
        self.ball[who // 4] = 0

    def observe(self) -> list[np.ndarray]:
        ahead = (self.ball.repeat(4) * self.side / 3)[:, None]
        return [widen(np.eye(3)[self.cue], 264), widen(ahead, 72)]

    def act(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.ball += ((discrete[:, 0] == self.cue) * self.side).reshape(8, 4).sum(1)
        self.cue = self.rng.integers(3, size=32)
        ahead = self.ball.repeat(4) * self.side
        goal = np.abs(ahead) >= 3
        return goal * np.sign(ahead), goal


class Match(Game):
    """Pick the best of a few allowed moves, from a vector. Best return: about 0.8; at random: 0.5."""

    name = "Match3VectorObs"
    count = 6
    branches = (9,)
    max_steps = 10
    sensors: tuple[Sensor, ...] = (Sensor((648,)),)

    def setup(self) -> None:
        self.worth = np.zeros((self.count, 9))
        self.blocked = np.zeros((self.count, 9), bool)

    def reset(self, who: np.ndarray) -> None:
        self.worth[who] = self.rng.random((len(who), 9))
        self.blocked[who] = self.rng.random((len(who), 9)).argsort(1) > 3

    def observe(self) -> list[np.ndarray]:
        return [widen(self.worth, 648)]

    def forbidden(self) -> np.ndarray:
        return self.blocked

    def act(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reward = 0.1 * self.worth[np.arange(self.count), discrete[:, 0]]
        self.reset(np.arange(self.count))
        return reward, np.zeros(self.count, bool)


class MatchVisual(Match):
    """The same game from an uncompressed nine-channel board."""

    name = "Match3VisualObs"
    sensors = (camera(9, 9, 8, png=False),)

    def observe(self) -> list[np.ndarray]:
        board = (self.worth * 255).astype(np.uint8)[:, :, None, None]
        return [np.broadcast_to(board, (self.count, 9, 9, 8))]


SCENES: dict[str, list[type[Game]]] = {
    "3DBall": [Ball],
    "Crawler": [Crawler],
    "GridWorld": [Grid],
    "Hallway": [Hallway],
    "Sorter": [Sorter],
    "SoccerTwos": [Soccer],
    "Match3": [Match, MatchVisual],
}
