"""The runs that `compare` times.

Each has the hyperparameters of Unity's example for its scene, and far fewer steps. Only the settings that differ from
the trainers' defaults are written out.
"""

from dataclasses import dataclass, field
from typing import Any

from scenes import SCENES

Settings = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    scene: str
    steps: int
    settings: Settings
    environment_parameters: Settings = field(default_factory=dict)

    def config(self, steps: int | None = None) -> Settings:
        """Returns the content of the trainer's YAML file."""
        settings = self.settings | {"max_steps": steps or self.steps}
        games = SCENES[self.scene]
        config = {"behaviors": {games[0].name: settings}} if len(games) == 1 else {"default_settings": settings}
        if self.environment_parameters:
            config["environment_parameters"] = self.environment_parameters
        return config


def sorter_curriculum() -> Settings:
    """Starts with two tiles, and adds two at each of these shares of the run."""
    thresholds = [0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75]
    criteria = {"behavior": "Sorter", "measure": "progress", "min_lesson_length": 100}
    lessons: list[Settings] = [
        {"name": f"Lesson{number}", "value": 2.0 * (number + 1)} for number in range(len(thresholds) + 1)
    ]
    for lesson, threshold in zip(lessons, thresholds):
        lesson["completion_criteria"] = criteria | {"threshold": threshold}
    return {"num_tiles": {"curriculum": lessons}}


WORKLOADS = {
    "ball-ppo": Workload(
        scene="3DBall",
        steps=150_000,
        settings={
            "trainer_type": "ppo",
            "hyperparameters": {"batch_size": 64, "buffer_size": 12_000, "beta": 0.001, "lambd": 0.99},
            "network_settings": {"normalize": True},
            "time_horizon": 1000,
            "summary_freq": 12_000,
        },
    ),
    "ball-sac": Workload(
        scene="3DBall",
        steps=60_000,
        settings={
            "trainer_type": "sac",
            "hyperparameters": {"batch_size": 64, "buffer_size": 200_000, "steps_per_update": 10, "init_entcoef": 0.5},
            "network_settings": {"normalize": True, "hidden_units": 64},
            "time_horizon": 1000,
            "summary_freq": 12_000,
        },
    ),
    "crawler-ppo": Workload(
        scene="Crawler",
        steps=210_000,
        settings={
            "trainer_type": "ppo",
            "hyperparameters": {"batch_size": 2048, "buffer_size": 20_480},
            "network_settings": {"normalize": True, "hidden_units": 512, "num_layers": 3},
            "reward_signals": {"extrinsic": {"gamma": 0.995}},
            "time_horizon": 1000,
            "summary_freq": 30_000,
        },
    ),
    "grid-ppo": Workload(
        scene="GridWorld",
        steps=30_000,
        settings={
            "trainer_type": "ppo",
            "hyperparameters": {"batch_size": 32, "buffer_size": 256},
            "network_settings": {"num_layers": 1},
            "reward_signals": {"extrinsic": {"gamma": 0.9}},
            "time_horizon": 5,
            "summary_freq": 20_000,
        },
    ),
    "hallway-ppo": Workload(
        scene="Hallway",
        steps=40_000,
        settings={
            "trainer_type": "ppo",
            "hyperparameters": {"batch_size": 128, "buffer_size": 1024, "beta": 0.03},
            "network_settings": {"memory": {"sequence_length": 64, "memory_size": 128}},
            "summary_freq": 10_000,
        },
    ),
    "sorter-ppo": Workload(
        scene="Sorter",
        steps=130_000,
        settings={
            "trainer_type": "ppo",
            "hyperparameters": {"batch_size": 512, "buffer_size": 40_960, "learning_rate_schedule": "constant"},
            "time_horizon": 256,
            "summary_freq": 10_000,
        },
        environment_parameters=sorter_curriculum(),
    ),
    "soccer-poca": Workload(
        scene="SoccerTwos",
        steps=65_000,
        settings={
            "trainer_type": "poca",
            "hyperparameters": {"batch_size": 2048, "buffer_size": 20_480, "learning_rate_schedule": "constant"},
            "network_settings": {"hidden_units": 512},
            "self_play": {"save_steps": 50_000, "team_change": 200_000},
            "time_horizon": 1000,
            "summary_freq": 10_000,
        },
    ),
    # Threads and frequent checkpoints are added, so that two behaviours export while they learn.
    "match3-threaded": Workload(
        scene="Match3",
        steps=20_000,
        settings={
            "trainer_type": "ppo",
            "hyperparameters": {
                "batch_size": 16,
                "buffer_size": 120,
                "lambd": 0.99,
                "learning_rate_schedule": "constant",
            },
            "network_settings": {"normalize": True, "hidden_units": 256, "num_layers": 4, "vis_encode_type": "match3"},
            "time_horizon": 128,
            "summary_freq": 10_000,
            "threaded": True,
            "checkpoint_interval": 100,
        },
    ),
}
