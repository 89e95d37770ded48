"""From the same weights, trajectories and noise, both trainers get the same losses and gradients.

Where `docs/differences.md` lists a difference, the cases stay clear of it.
"""

import numpy as np
import pytest
from support import probe

pytest.importorskip("mlagents")

import torch
from mlagents.trainers.buffer import AgentBuffer, RewardSignalUtil
from mlagents.trainers.torch_entities import encoders
from mlagents.trainers.torch_entities.components.bc import module as cloning
from mlagents.trainers.torch_entities.components.reward_providers import gail_reward_provider
from reference import Behavior, parameters, save

TOLERANCE = 1e-4
NORMAL = [0.7, -1.2, 0.1, 1.9, -0.4, 0.5, -0.9]
UNIFORM = [0.3]
MIXED = [(8, "Ended"), (12, "Interrupted"), (4, "Deciding")]
# The reference's critic memory is right only after a true ending, and MA-POCA's only for the first trajectory.
ENDED = [(8, "Ended"), (16, "Ended")]
SINGLE = [(24, "Interrupted")]
UNINTERRUPTED = [(8, "Ended"), (16, "Deciding")]
MEMORY = {"memory": {"memory_size": 12, "sequence_length": 4}}
VECTOR = [(5,)]
HYBRID = {"continuous": 2, "branches": (3, 2)}
SMALL = {"network_settings": {"hidden_units": 16}}
GAIL = {**SMALL, "demo_path": "unused", "strength": 0.3}


def network(**settings):
    return {"network_settings": settings}


def signals(**more):
    return {"reward_signals": {"extrinsic": {"gamma": 0.9, "strength": 2.0}, **more}}


CASES = {
    "ppo continuous": (Behavior([(5,), (3,)], 3, **network(normalize=True)), MIXED),
    "ppo discrete": (Behavior(VECTOR, branches=(4, 2)), MIXED),
    "ppo hybrid": (Behavior(VECTOR, **HYBRID, **network(num_layers=3)), MIXED),
    "ppo shared critic": (Behavior(VECTOR, **HYBRID, hyperparameters={"shared_critic": True}), MIXED),
    "ppo memory": (Behavior(VECTOR, **HYBRID, **network(**MEMORY)), ENDED),
    "ppo shared memory": (Behavior(VECTOR, 1, hyperparameters={"shared_critic": True}, **network(**MEMORY)), ENDED),
    "ppo entities": (Behavior([(4, 3), (5,), (3, 6)], **HYBRID), MIXED),
    "ppo only entities": (Behavior([(4, 3)], 1), MIXED),
    "ppo goal": (Behavior([(3, 21, 25), (2,)], 1, goals=(1,), **network(num_layers=1)), MIXED),
    "ppo nature_cnn": (Behavior([(2, 37, 45)], 1, **network(vis_encode_type="nature_cnn")), MIXED),
    "ppo resnet": (Behavior([(1, 17, 23)], 1, **network(vis_encode_type="resnet")), MIXED),
    "ppo match3": (Behavior([(4, 5, 7)], 1, **network(vis_encode_type="match3")), MIXED),
    "ppo fully_connected": (Behavior([(2, 3, 5)], 1, **network(vis_encode_type="fully_connected")), MIXED),
    "curiosity": (Behavior(VECTOR, **HYBRID, **signals(curiosity={**SMALL, "strength": 0.1})), MIXED),
    "rnd": (Behavior(VECTOR, 1, **signals(rnd=SMALL)), MIXED),
    "gail": (Behavior(VECTOR, 1, **signals(gail=GAIL)), MIXED),
    "gail image": (Behavior([(3, 21, 25)], 1, **signals(gail=GAIL)), MIXED),
    "gail entities": (Behavior([(4, 3)], 1, **signals(gail=GAIL)), MIXED),
    "vail": (Behavior(VECTOR, 1, **signals(gail={**GAIL, "use_vail": True})), MIXED),
    "gail actions": (Behavior(VECTOR, branches=(3,), **signals(gail={**GAIL, "use_actions": True})), MIXED),
    "poca": (Behavior(VECTOR, **HYBRID, trainer_type="poca", **network(normalize=True)), MIXED + [(8, "Ended")]),
    "poca entities": (Behavior([(4, 3), (5,)], 1, trainer_type="poca", **signals(rnd=SMALL)), MIXED),
    "poca memory": (Behavior(VECTOR, **HYBRID, trainer_type="poca", **network(**MEMORY)), SINGLE),
    "sac continuous": (Behavior(VECTOR, 3, trainer_type="sac", **network(normalize=True)), UNINTERRUPTED),
    "sac discrete": (Behavior(VECTOR, branches=(4, 2), trainer_type="sac"), UNINTERRUPTED),
    "sac memory": (Behavior(VECTOR, 2, trainer_type="sac", **network(**MEMORY)), ENDED),
    "sac signals": (Behavior(VECTOR, 2, trainer_type="sac", **signals(curiosity=SMALL, gail=GAIL)), UNINTERRUPTED),
    "cloning": (Behavior(VECTOR, **HYBRID, trainer_type="sac", behavioral_cloning={"demo_path": "unused"}), []),
}


def patterned(pattern):
    def draw(like):
        shape = like.shape if isinstance(like, torch.Tensor) else like
        return torch.tensor(np.resize(pattern, tuple(shape)), dtype=torch.float32)

    return draw


def learn(trainer, trajectories, recorded):
    """Takes one step of everything on the whole buffer, in order, and returns the losses."""
    optimizer = trainer.optimizer
    losses = {}
    if optimizer.bc_module:
        return {
            "Losses/Pretraining Loss": optimizer.bc_module._update_batch(recorded, recorded.num_experiences)["loss"]
        }
    for trajectory in trajectories:
        trainer._process_trajectory(trajectory)
    trainer._step = 0
    buffer = trainer.update_buffer
    trainer.policy.set_step(0)
    if trainer.get_trainer_name() == "sac":
        for name, signal in optimizer.reward_signals.items():
            buffer[RewardSignalUtil.rewards_key(name)] = signal.evaluate(buffer) * signal.strength
        return optimizer.update(buffer, 0) | optimizer.update_reward_signals(buffer)
    trainer.hyperparameters.batch_size = buffer.num_experiences
    trainer.hyperparameters.num_epoch = 1
    trainer._stats_reporter.add_stat = losses.__setitem__
    trainer._update_policy()
    return losses


def assert_near(name, actual, expected, floor):
    error = np.linalg.norm(np.subtract(actual, expected))
    norm = np.linalg.norm(expected)
    assert error <= TOLERANCE * max(norm, floor), f"{name} is off by {error} of {norm}"


@pytest.mark.parametrize("case", CASES)
def test_losses_and_gradients(case, tmp_path, monkeypatch):
    behavior, lengths = CASES[case]
    is_poca = behavior.settings["trainer_type"] == "poca"
    made = [behavior.trajectory(*each, mates=2 * is_poca, outlived=i == 0) for i, each in enumerate(lengths)]
    # GAIL draws its expert rows at random, so it gets only one to draw.
    recorded, recorded_written = behavior.trajectory(10 if case == "cloning" else 1, "Deciding")
    recorded = recorded.to_agentbuffer()
    for module in (gail_reward_provider, cloning):
        monkeypatch.setattr(module, "demo_to_buffer", lambda *_: (None, recorded))
    trainer = behavior.trainer(tmp_path)
    if is_poca and behavior.memory:
        # The reference learns the largest group's size a sequence at a time, and Lanista a trajectory at a time.
        trainer.optimizer.critic.network_body._current_max_agents.data.fill_(3)
    for signal in trainer.optimizer.reward_signals.values():
        signal._has_updated_once = True
    monkeypatch.setattr(encoders.Normalizer, "update", lambda *_: None)
    monkeypatch.setattr(AgentBuffer, "shuffle", lambda *_, **__: None)
    monkeypatch.setattr(torch, "randn_like", patterned(NORMAL))
    monkeypatch.setattr(torch, "rand", patterned(UNIFORM))

    request = {"trajectories": [w for _, w in made], "recordings": [recorded_written], "normal": NORMAL}
    ours = probe(
        learn={"source": behavior.source(save(trainer, tmp_path / "before.pt")), "uniform": UNIFORM, **request}
    )
    losses = learn(trainer, [trajectory for trajectory, _ in made], recorded)
    after = probe(**{"import": {"source": behavior.source(save(trainer, tmp_path / "after.pt"))}})
    for parameter in parameters(trainer):
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    gradients = probe(**{"import": {"source": behavior.source(save(trainer, tmp_path / "gradients.pt"))}})

    # With actions, the reference's gradient penalty ignores them.
    different = ("Policy/GAIL Grad Mag Loss", "adam/gail/") if case == "gail actions" else ("none",)
    compared = [tag for tag in losses if tag.startswith(("Losses/", "Policy/GAIL")) and not tag.startswith(different)]
    assert compared
    for tag in compared:
        assert_near(tag, ours["losses"][tag], float(losses[tag]), 1e-2)

    # After one step from nothing, Adam's first moment is a tenth of the gradient.
    moments = {name: 10 * np.array(values) for name, values in ours["tensors"].items() if "/m/" in name}
    moments = {name: values for name, values in moments.items() if ("/cloning/" in name) == (case == "cloning")}
    if trainer.get_trainer_name() == "sac" and case != "cloning":
        alphas = trainer.optimizer._log_ent_coef
        for name, alpha in (("continuous", alphas.continuous), ("branches", alphas.discrete)):
            gradients[f"log_alpha/{name}"] = np.zeros(alpha.shape) if alpha.grad is None else alpha.grad.numpy()
    largest = max(np.linalg.norm(values) for values in moments.values())
    for name, values in moments.items():
        parameter = name.split("/m/")[1]
        if parameter != "correction" and not name.startswith(different):
            # A gradient that is zero in theory, like that of attention's key bias, is rounding in both.
            assert_near(name, values, gradients[parameter], 1e-3 * largest)
    for name in (name for name in after if case != "cloning" and name.startswith(("target/", "adam/actor/"))):
        assert_near(name, ours["tensors"][name], after[name], 1e-4 * largest)
