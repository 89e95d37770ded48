"""Unity's example configs mean the same to Lanista as to `mlagents`."""

import subprocess

import pytest
import yaml
from support import LANISTA, SHARED, needs_shared

pytest.importorskip("mlagents")

from mlagents.plugins.trainer_type import register_trainer_plugins
from mlagents.trainers.settings import RunOptions, TrainerSettings

CONFIGS = SHARED / "data" / "configs"
# Without the files, one case remains: it is skipped if there is no shared data, and fails otherwise.
NAMES = sorted(str(path.relative_to(CONFIGS)) for path in CONFIGS.glob("*/*.yaml")) or ["ppo/3DBall.yaml"]


def with_a_demo_that_exists(value):
    if not isinstance(value, dict):
        return value
    replaced = {key: with_a_demo_that_exists(inner) for key, inner in value.items()}
    if "demo_path" in replaced:
        replaced["demo_path"] = str(SHARED / "data" / "demos" / "test.demo")
    return replaced


@needs_shared
@pytest.mark.parametrize("name", NAMES)
def test_official_configs_resolve_as_in_the_reference(name, tmp_path):
    register_trainer_plugins()
    TrainerSettings.default_override = None  # The reference keeps the last file's defaults in a global.
    given = with_a_demo_that_exists(yaml.safe_load((CONFIGS / name).read_text()))
    (tmp_path / "given.yaml").write_text(yaml.safe_dump(given, sort_keys=False))
    theirs = RunOptions.from_dict(given).as_dict()
    (tmp_path / "dumped.yaml").write_text(yaml.dump(theirs, sort_keys=False))
    for file in ("given.yaml", "dumped.yaml"):
        ours = subprocess.check_output([LANISTA, "check", tmp_path / file], text=True, stderr=subprocess.DEVNULL)
        again = RunOptions.from_dict(yaml.safe_load(ours)).as_dict()
        for behavior in [*again["behaviors"].values(), *theirs["behaviors"].values()]:
            for signal_settings in behavior["reward_signals"].values():
                signal_settings.pop("encoding_size", None)
        assert again == theirs
