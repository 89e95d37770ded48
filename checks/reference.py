"""Builds trainers of `mlagents` 1.1.0 in this process, and made-up experience that both trainers can take."""

import json

import numpy as np
import torch
from mlagents.plugins.trainer_type import register_trainer_plugins
from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.settings import RunOptions
from mlagents.trainers.torch_entities.action_log_probs import LogProbsTuple
from mlagents.trainers.trajectory import AgentExperience, AgentStatus, Trajectory
from mlagents_envs.base_env import (
    ActionSpec,
    ActionTuple,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)

TRAINERS, _ = register_trainer_plugins()
PROPERTIES = {1: (1,), 2: (4, 1), 3: (1, 2, 2)}


class Behavior:
    """`sensors` are shapes as `mlagents` has them. `goals` are positions among them."""

    def __init__(self, sensors, continuous=0, branches=(), goals=(), **settings):
        self.sensors = sensors
        self.continuous = continuous
        self.branches = branches
        self.goals = goals
        self.settings = {"trainer_type": "ppo", "network_settings": {}, "hyperparameters": {}, **settings}
        self.settings["network_settings"] = {"hidden_units": 16, **self.settings["network_settings"]}
        self.memory = self.settings["network_settings"].get("memory")
        self.rng = np.random.default_rng(0)

    def spec(self):
        def sensor(index, shape):
            properties = tuple(map(DimensionProperty, PROPERTIES[len(shape)]))
            return ObservationSpec(shape, properties, ObservationType(int(index in self.goals)), f"sensor{index}")

        return BehaviorSpec(
            [sensor(*each) for each in enumerate(self.sensors)], ActionSpec(self.continuous, self.branches)
        )

    def source(self, path, sensor_name="VectorSensor"):
        def kind(shape):
            names = {1: ["len"], 2: ["capacity", "features"], 3: ["channels", "height", "width"]}[len(shape)]
            return {{1: "vector", 2: "entities", 3: "image"}[len(shape)]: dict(zip(names, shape))}

        sensors = [
            {"name": f"{sensor_name}_size{shape[0]}", "kind": kind(shape), "goal": index in self.goals}
            for index, shape in enumerate(self.sensors)
        ]
        spec = {"sensors": sensors, "actions": {"continuous": self.continuous, "branches": self.branches}}
        return {"path": path, "spec": spec, "config": json.dumps({"behaviors": {"B": self.settings}})}

    def trainer(self, folder):
        """One whose every weight, bias and normaliser is away from its first value."""
        torch.manual_seed(0)
        settings = RunOptions.from_dict({"behaviors": {"B": json.loads(json.dumps(self.settings))}}).behaviors["B"]
        trainer = TRAINERS[self.settings["trainer_type"]]("B", 0, settings, True, False, 0, str(folder / "B"))
        name = BehaviorIdentifiers.from_name_behavior_id("B?team=0")
        trainer.add_policy(name, trainer.create_policy(name, self.spec()))
        for parameter in parameters(trainer):
            parameter.data += 0.3 * torch.randn_like(parameter) / parameter[0].numel() ** 0.5
        seen = self.trajectory(20, "Deciding")[0].to_agentbuffer()
        trainer.policy.actor.update_normalization(seen)
        if trainer.optimizer.critic is not trainer.policy.actor:
            trainer.optimizer.critic.update_normalization(seen)
        return trainer

    def observe(self):
        def values(shape):
            if len(shape) == 3:
                return self.rng.integers(256, size=shape) / 255
            present = np.arange(shape[0])[:, None] < self.rng.integers(shape[0] + 1) if len(shape) == 2 else 1
            return (self.rng.normal(size=shape) + 0.5) * present

        return [values(shape).astype(np.float32) for shape in self.sensors]

    def act(self):
        discrete = np.array([self.rng.integers(size) for size in self.branches], np.int32)
        return ActionTuple(self.rng.uniform(-0.9, 0.9, self.continuous).astype(np.float32), discrete)

    def trajectory(self, steps, ending, mates=0, outlived=False):
        """The same trajectory for `mlagents` and for the probe. Up to `mates` are present at each step."""
        rng = self.rng
        experiences = []
        for step in range(steps):
            action = self.act()
            last = step == steps - 1
            masks = [
                (rng.random(size) < 0.3) & (np.arange(size) != a) for size, a in zip(self.branches, action.discrete)
            ]
            logs = [rng.normal(-1, 0.3, count).astype(np.float32) for count in (self.continuous, len(self.branches))]
            present = mates if last else rng.integers(mates + 1)
            group = [
                AgentStatus(self.observe(), rng.normal(), self.act(), last and not outlived) for _ in range(present)
            ]
            memory = rng.normal(size=self.memory["memory_size"]).astype(np.float32) if self.memory else None
            ends = last and ending != "Deciding"
            interrupted = last and ending == "Interrupted"
            fields = (action, LogProbsTuple(*logs), masks or None, action.discrete, interrupted, memory, group)
            experiences.append(AgentExperience(self.observe(), rng.normal(), ends, *fields, rng.normal()))
        final = self.observe()
        final_mates = [self.observe() for _ in range(mates)]

        def flat(rows):
            return np.concatenate([np.zeros(0, np.float32), *(np.ravel(row) for row in rows)])

        def by_sensor(rows):
            channels_last = [[np.moveaxis(x, 0, -1) if x.ndim == 3 else x for x in row] for row in rows]
            return [flat(row[sensor] for row in channels_last) for sensor in range(len(self.sensors))]

        others = [mate for step in experiences for mate in step.group_status]
        is_poca = self.settings["trainer_type"] == "poca"
        on_policy = experiences if self.settings["trainer_type"] != "sac" else []
        written = {
            "observations": by_sensor([step.obs for step in experiences] + [final]),
            "actions": flat(np.r_[step.action.continuous, step.action.discrete] for step in experiences),
            "log_probabilities": flat(np.r_[s.action_probs.continuous, s.action_probs.discrete] for s in on_policy),
            "allowed": flat(mask for step in experiences for mask in step.action_mask or []) == 0,
            "rewards": [step.reward + step.group_reward for step in experiences],
            "memories": flat(s.memory for s in experiences[:: self.memory["sequence_length"]]) if self.memory else [],
            "ending": ending,
            "outlived": outlived and mates > 0,
            "mate_ends": np.cumsum([len(s.group_status) for s in experiences] + [mates]) if is_poca else [],
            "mate_observations": by_sensor([mate.obs for mate in others] + final_mates),
            "mate_actions": flat(
                np.r_[a.continuous, a.discrete] for a in [m.action for m in others] + [action] * mates
            ),
            "mate_rewards": [sum(mate.reward for mate in step.group_status) for step in experiences],
        }
        return Trajectory(experiences, final, final_mates, "agent", "B?team=0"), written


def parameters(trainer):
    modules = [module for module in trainer.model_saver.modules.values() if isinstance(module, torch.nn.Module)]
    return list({id(p): p for module in modules for p in module.parameters() if p.requires_grad}.values())


def save(trainer, path):
    torch.save({name: module.state_dict() for name, module in trainer.model_saver.modules.items()}, path)
    return path
