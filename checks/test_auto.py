"""`trainer_type: auto` against a twin in PyTorch: the same weights, steps and noise give the same losses and gradients."""

import json
import math

import numpy as np
import pytest
from support import probe

torch = pytest.importorskip("torch")
F = torch.nn.functional

ATOMS = torch.linspace(-5, 5, 64, dtype=torch.float64)
GAMMA = 0.9
NORMAL = [0.7, -1.2, 0.1, 1.9, -0.4, 0.5, -0.9]
TRAJECTORIES = [(11, "Ended"), (9, "Interrupted"), (4, "Deciding")]
SHAPES = {"vector": ("len",), "image": ("height", "width", "channels"), "entities": ("capacity", "features")}


def layer_norm(x):
    return F.layer_norm(x, x.shape[-1:])


class Twin:
    def __init__(self, tensors, sensors, continuous, branches):
        self.w = {name: tensor.clone().requires_grad_() for name, tensor in tensors.items()}
        self.sensors, self.continuous, self.branches = sensors, continuous, branches

    def linear(self, name, x):
        return x @ self.w[f"{name}/weight"] + self.w[f"{name}/bias"]

    def mlp(self, name, x, layers):
        for layer in range(layers):
            x = layer_norm(self.linear(f"{name}/mlp/{layer}", x)).relu()
        return x

    def image(self, name, x):
        x = x.permute(0, 3, 1, 2)
        for conv in sorted(key[: -len("/bias")] for key in self.w if key.startswith(f"{name}/conv") and "bias" in key):
            weight = self.w[f"{conv}/weight"].permute(3, 2, 0, 1)
            x = F.leaky_relu(F.conv2d(x, weight, self.w[f"{conv}/bias"], stride=weight.shape[-1] // 2))
        return layer_norm(self.linear(f"{name}/dense", x.flatten(1))).relu()

    def entities(self, network, name, x, present, others):
        own = F.silu(self.linear(f"{network}/own", others))[:, None].expand(-1, x.shape[1], -1)
        x = layer_norm(F.silu(self.linear(f"{name}/embedding", torch.cat([own, x], 2))))
        q, k, v = (
            self.linear(f"{network}/attention/{part}", x).unflatten(2, (4, -1)).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        scores = (q @ k.mT / math.sqrt(x.shape[2])).masked_fill(~present[:, None, None], -1e9)
        x = layer_norm(x + self.linear(f"{network}/attention/out", (scores.softmax(3) @ v).transpose(1, 2).flatten(2)))
        return (x * present[..., None]).sum(1) / (present.sum(1, keepdim=True) + 1e-7)

    def encode(self, network, observations):
        parts = []
        for index, ((kind, _), x) in enumerate(zip(self.sensors, observations)):
            name = f"{network}/sensor/{index}"
            mean, deviation = (self.w[f"normalizer/sensor/{index}/{part}"] for part in ("mean", "deviation"))
            scaled = (x - mean) / deviation
            if kind == "vector":
                parts.append(scaled.clamp(-5, 5))
            elif kind == "image":
                parts.append(self.image(name, scaled))
            else:
                present = x.square().sum(2) >= 0.01
                parts.append(self.entities(network, name, scaled.clamp(-5, 5), present, torch.cat(parts, 1)))
        return torch.cat(parts, 1)

    def policy(self, features, allowed):
        """A drawn action with its log-density, and each branch's distribution."""
        hidden = self.mlp("actor", features, 2)
        action, log_density = hidden[:, :0], 0
        if self.continuous:
            mean = self.linear("actor/mean", hidden)
            deviation = (-5 * (self.linear("actor/log_sigma", hidden) - 1.5).sigmoid()).exp()
            draw = mean + deviation * torch.tensor(np.resize(NORMAL, mean.shape))
            action = draw.tanh()
            log_density = (torch.distributions.Normal(mean, deviation).log_prob(draw) - (1 - action**2).log()).sum(1)
        masks = allowed.split(self.branches, 1)[: len(self.branches)] if self.branches else []
        logits = [self.linear(f"actor/branch/{at}", hidden).masked_fill(~mask, -1e9) for at, mask in enumerate(masks)]
        return action, log_density, [torch.distributions.Categorical(logits=each) for each in logits]

    def logits(self, critic, features, action, choices):
        hidden = self.mlp(critic, torch.cat([features, action], 1), 3)
        logits = self.linear(f"{critic}/atoms", hidden)
        if choices:
            logits = logits + (self.linear(f"{critic}/tilts", hidden) * torch.cat(choices, 1)).sum(1, True) * ATOMS
        return logits

    @torch.no_grad()
    def target(self, batch):
        features = self.encode("average", batch["later"])
        action, _, branches = self.policy(features, batch["later_allowed"])
        choices = [branch.probs for branch in branches]
        first, second = (self.logits(f"target/{at}", features, action, choices).softmax(1) for at in range(2))
        share = torch.where(first @ ATOMS < second @ ATOMS, 0.75, 0.25)[:, None]
        rewards = batch["rewards"] * 5 / (1.3 * self.w["peak_return"])
        moved = (rewards[:, None] + batch["discounts"][:, None] * ATOMS).clamp(-5, 5)
        nearness = (1 - (moved[:, :, None] - ATOMS).abs() / (ATOMS[1] - ATOMS[0])).relu()
        return torch.einsum("rf,rft->rt", share * first + (1 - share) * second, nearness)

    def critic_losses(self, batch):
        features = self.encode("actor", batch["now"])
        action, taken = batch["actions"][:, : self.continuous], batch["actions"][:, self.continuous :].long()
        choices = [F.one_hot(taken[:, at], size) for at, size in enumerate(self.branches)]
        wanted = self.target(batch)
        return [F.cross_entropy(self.logits(f"critic/{at}", features, action, choices), wanted) for at in range(2)]

    def actor_loss(self, batch):
        """Also each entropy's excess over its target."""
        features = self.encode("actor", batch["now"]).detach()
        action, log_density, branches = self.policy(features, batch["allowed"])
        choices = [branch.probs.detach().requires_grad_() for branch in branches]
        value = sum(self.logits(f"critic/{at}", features, action, choices).softmax(1) @ ATOMS for at in range(2)) / 2
        gain = value - self.w["log_alpha/continuous"].exp() * log_density
        excesses = {"continuous": [-log_density.mean() / self.continuous + 0.5]} if self.continuous else {}
        for alpha, branch, chosen in zip(self.w["log_alpha/branches"].detach().exp(), branches, choices):
            (worths,) = torch.autograd.grad(value.sum(), chosen, retain_graph=True)
            wanted = (worths / alpha).masked_fill(branch.probs == 0, -1e9).softmax(1)
            gain = gain + alpha * (wanted * branch.logits).sum(1)
            largest = (branch.probs > 0).sum(1).log()
            excesses.setdefault("branches", []).append((branch.entropy() - 0.8 * largest).mean())
        return -gain.mean(), excesses


def play(rng, sensors, continuous, branches, steps, ending):
    observations = [rng.normal(size=(steps + 1, *shape)) for _, shape in sensors]
    for (kind, shape), values in zip(sensors, observations):
        if kind == "entities":
            values *= np.arange(shape[0])[:, None] < rng.integers(shape[0] + 1, size=(steps + 1, 1, 1))
    allowed = rng.random((steps + 1, sum(branches))) < 0.7
    allowed[:, np.cumsum([0, *branches])[:-1]] = True
    choices = [rng.integers(size, size=(steps, 1)) for size in branches]
    return {
        "observations": observations,
        "actions": np.hstack([rng.uniform(-1, 1, (steps, continuous)), *choices]),
        "allowed": allowed,
        "rewards": rng.normal(size=steps) * 30,
        "ending": ending,
        "outlived": False,
        **{key: [] for key in ("log_probabilities", "memories", "mate_ends", "mate_observations")},
        **{key: [] for key in ("mate_actions", "mate_rewards")},
    }


def as_batch(trajectories, lookahead, gamma):
    rows = []
    for played in trajectories:
        steps = len(played["rewards"])
        for step in range(steps):
            end = min(step + lookahead, steps)
            row = {
                "now": [x[step] for x in played["observations"]],
                "later": [x[end] for x in played["observations"]],
                "allowed": played["allowed"][step],
                "later_allowed": played["allowed"][end],
                "actions": played["actions"][step],
                "rewards": played["rewards"][step:end] @ gamma ** np.arange(end - step),
                "discounts": 0.0 if end == steps and played["ending"] == "Ended" else gamma ** (end - step),
            }
            rows.append(row)
    sensors = {key: [torch.tensor(np.array(x)) for x in zip(*(row[key] for row in rows))] for key in ("now", "later")}
    return {key: torch.tensor(np.array([row[key] for row in rows])) for key in rows[0].keys() - sensors} | sensors


def largest_return(trajectories, gammas):
    """All are one agent's, so the sum runs on unless an episode ends by itself."""
    peak = total = 0
    for played, gamma in zip(trajectories, gammas):
        for reward in played["rewards"]:
            total = gamma * total + reward
            peak = max(peak, abs(total))
        total *= played["ending"] != "Ended"
    return peak


@pytest.mark.parametrize(
    ("sensors", "continuous", "branches", "lookahead"),
    [
        ([("vector", (5,))], 3, [], 4),
        ([("vector", (5,))], 0, [4], 8),
        ([("vector", (5,)), ("vector", (2,))], 2, [3, 2], 4),
        ([("image", (14, 16, 3)), ("vector", (2,))], 0, [3, 3], 5),
        ([("vector", (4,)), ("entities", (5, 3))], 6, [], 3),
    ],
    ids=["continuous", "branch", "hybrid", "grid", "entities"],
)
@pytest.mark.parametrize("is_fitted", [False, True], ids=["written", "fitted"])
def test_losses_and_gradients_are_the_twins(sensors, continuous, branches, lookahead, is_fitted):
    rng = np.random.default_rng(1)
    trajectories = [play(rng, sensors, continuous, branches, *shape) for shape in TRAJECTORIES]
    kinds = [{kind: dict(zip(SHAPES[kind], shape))} for kind, shape in sensors]
    spec = {
        "sensors": [{"name": "", "kind": kind, "goal": False} for kind in kinds],
        "actions": {"continuous": continuous, "branches": branches},
    }
    extrinsic = {} if is_fitted else {"gamma": GAMMA}
    config = {"default_settings": {"trainer_type": "auto", "reward_signals": {"extrinsic": extrinsic}}}
    source = {"path": None, "spec": spec, "config": json.dumps(config)}
    moments = [
        [{"count": 9, "mean": rng.normal(), "spread": rng.uniform(2, 20)} for _ in range(shape[-1])]
        for _, shape in sensors
    ]
    noise = {"normal": NORMAL, "uniform": [0]}
    own = probe(learn={"source": source, "moments": moments, "trajectories": trajectories, "recordings": [], **noise})
    before, after = (
        {name: torch.tensor(x, dtype=torch.float64).reshape(own["shapes"][name]) for name, x in own[when].items()}
        for when in ("before", "tensors")
    )
    gammas = [GAMMA] * 3
    if is_fitted:
        # The probe scatters its first value. The second episode, a short one, then moved it a twentieth towards 0.98.
        last = before["fitted_gamma"].item()
        gammas = [0.98 + (last - 0.98) / 0.95, last, last]
    assert before["peak_return"].item() == pytest.approx(largest_return(trajectories, gammas), rel=1e-4)

    twin = Twin(before, sensors, continuous, branches)
    batch = as_batch(trajectories, lookahead, gammas[-1])
    critic_losses = twin.critic_losses(batch)
    actor_loss, excesses = twin.actor_loss(batch)
    assert own["losses"]["Losses/Value Loss"] == pytest.approx(critic_losses[0].item(), rel=1e-4)
    assert own["losses"]["Losses/Policy Loss"] == pytest.approx(actor_loss.item(), rel=1e-4)

    trained = set()
    for optimizer, loss, rate in [("critic", sum(critic_losses), 0.01), ("actor", actor_loss, 0.002)]:
        prefix = f"adam/{optimizer}/m/"
        names = [name[len(prefix) :] for name in after if name.startswith(prefix) and "correction" not in name]
        gradients = torch.autograd.grad(loss, [twin.w[name] for name in names])
        largest = max(gradient.abs().max() for gradient in gradients)
        for name, gradient in zip(names, gradients):
            # After a first step, Adam's running mean is a tenth of the gradient.
            own_gradient = after[prefix + name] * 10
            torch.testing.assert_close(own_gradient, gradient, rtol=1e-3, atol=1e-4 * largest, msg=name)
            stepped = before[name].clone().requires_grad_()
            stepped.grad = own_gradient
            torch.optim.AdamW([stepped], lr=1e-3, weight_decay=0.01).step()
            torch.testing.assert_close(after[name], stepped.detach(), rtol=3e-7, atol=2e-8, msg=name)
            average = name.replace("actor/", "average/").replace("critic/", "target/")
            torch.testing.assert_close(after[average], before[average].lerp(after[name], rate), rtol=0, atol=1e-6)
        trained.update(names)
    assert trained == {name for name in before if name.startswith(("actor/", "critic/"))}
    for kind, excess in excesses.items():
        change = (after[f"log_alpha/{kind}"] - before[f"log_alpha/{kind}"]).flatten()
        torch.testing.assert_close(change, -0.005 * torch.stack(excess).clamp(-0.25, 0.25), rtol=0, atol=1e-6)
