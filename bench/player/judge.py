"""Plays exported policies (model version 3) in a scene with ONNX Runtime, and prints each one's mean return."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from behavior import PACKAGE, Behavior, Violation
from game import Game
from scenes import SCENES

SEED = 7
EPISODES = 400
MOST_DECISIONS = 100_000


class Policy:
    """An exported model, fed as Unity feeds it."""

    def __init__(self, path: Path, behavior: Behavior) -> None:
        onnx.checker.check_model(str(path), full_check=True)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(str(path), options)
        self.inputs = {each.name: each.shape for each in self.session.get_inputs()}
        self.outputs = [each.name for each in self.session.get_outputs()]
        self.behavior = behavior
        self.memory: np.ndarray | None = None
        if "recurrent_in" in self.inputs:
            self.memory = np.zeros((behavior.game.count, 1, self.inputs["recurrent_in"][2]), np.float32)

    def feed(self) -> dict[str, np.ndarray]:
        game = self.behavior.game
        feed = {}
        for number, view in enumerate(game.observe()):
            values = (view / 255 if view.dtype == np.uint8 else view).astype(np.float32)
            if self.behavior.declares_channels_last and values.ndim == 3:
                # Barracuda fills a list of entities channels-last.
                values = values.reshape(len(values), values.shape[2], -1).transpose(0, 2, 1)
            feed[f"obs_{number}"] = values
        if game.branches:
            feed["action_masks"] = np.ones((game.count, sum(game.branches)), np.float32)
            forbidden = game.forbidden()
            if forbidden is not None:
                feed["action_masks"][forbidden] = 0
        if self.memory is not None:
            feed["recurrent_in"] = self.memory
        return feed

    def decide(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns every agent's continuous and discrete actions."""
        feed = self.feed()
        if set(feed) != set(self.inputs):
            raise Violation(f"inputs are {sorted(self.inputs)}, Unity feeds {sorted(feed)}")
        outputs = dict(zip(self.outputs, self.session.run(None, feed)))
        if outputs["version_number"].ravel()[0] != 3:
            raise Violation("version_number is not 3")
        if self.memory is not None:
            self.memory = outputs["recurrent_out"].reshape(self.memory.shape)
        no_actions = np.zeros((self.behavior.game.count, 0))
        return outputs.get("continuous_actions", no_actions), outputs.get("discrete_actions", no_actions).astype(int)

    def forget(self, who: np.ndarray) -> None:
        if self.memory is not None:
            self.memory[who] = 0


def mean_return(model: Path, kind: type[Game], package: str = PACKAGE, rounds: int = 0) -> float:
    """Returns the mean over the first 400 episodes to end. Team 1, if there is one, plays at random and is left out.

    With `rounds`, that many episodes of each agent count instead, so that short episodes weigh no more than long ones.
    """
    game = kind(np.random.default_rng(SEED), {})
    behavior = Behavior(game, 0, package)
    policy = Policy(model, behavior)
    behavior.restart(np.arange(game.count))
    rivals = np.zeros(game.count, bool) if game.teams is None else game.teams == 1
    episodes_left = np.where(rivals, 0, rounds or MOST_DECISIONS)
    returns: list[float] = []

    def has_enough() -> bool:
        if rounds:
            return not episodes_left.any()
        return len(returns) >= EPISODES or behavior.decisions >= MOST_DECISIONS

    while not has_enough():
        continuous, discrete = policy.decide()
        if rivals.any():
            discrete[rivals] = game.rival()[rivals]
        ended, _timed_out = behavior.act(continuous, discrete)
        counted = ended[episodes_left[ended] > 0]
        returns += behavior.episode_return[counted].tolist()
        episodes_left[counted] -= 1
        policy.forget(ended)
        behavior.restart(ended)
    return float(np.mean(returns))


def main() -> None:
    parser = argparse.ArgumentParser(prog="judge", description=__doc__)
    parser.add_argument("scene", choices=SCENES)
    parser.add_argument("folder", type=Path, help="a run's folder, which has <behaviour>.onnx")
    options = parser.parse_args()
    for kind in SCENES[options.scene]:
        print(kind.name, round(mean_return(options.folder / f"{kind.name}.onnx", kind), 3))


if __name__ == "__main__":
    main()
