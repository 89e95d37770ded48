//! Says what an unknown key or name was probably meant to be.

use std::sync::LazyLock;

use lanista_rl::settings::{Settings, TrainerType};
use serde_json::Value;

use super::Config;

/// The known name that is nearest to `given`, if one is near.
pub fn nearest<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let given: String = given.chars().take(64).collect::<String>().to_lowercase();
    let scored = known
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&given, &name.to_lowercase()), name));
    scored.filter(|&(score, _)| score >= 0.65).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

static HOMES: LazyLock<Vec<(String, String)>> = LazyLock::new(homes);

pub fn is_setting(key: &str) -> bool {
    HOMES.iter().any(|(known, _)| known == key)
}

/// The remedy for a key that is not among `fields`.
pub fn for_key(key: &str, fields: &[&str]) -> String {
    let home = HOMES.iter().find(|(known, _)| known == key).map(|(_, home)| format!("it belongs {home}"));
    let spelling = || nearest(key, fields.iter().copied()).map(|meant| format!("did you mean {meant}?"));
    home.or_else(spelling).unwrap_or_else(|| format!("the settings there are {}", fields.join(", ")))
}

/// Every key, with where it belongs. A key with several homes has its commonest first.
fn homes() -> Vec<(String, String)> {
    let mut full = Settings {
        self_play: Some(Default::default()),
        behavioral_cloning: Some(Default::default()),
        ..Settings::default()
    };
    (full.network_settings.memory, full.reward_signals.gail) =
        (Some(Default::default()), Some(Default::default()));
    (full.reward_signals.curiosity, full.reward_signals.rnd) =
        (Some(Default::default()), Some(Default::default()));
    full.complete();
    let json = |value: serde_json::Result<Value>| value.unwrap_or_default();
    let (on_policy, sac) = (
        json(serde_json::to_value(&full.hyperparameters)),
        json(serde_json::to_value(Settings::of(TrainerType::Sac).hyperparameters)),
    );

    let mut homes = Vec::new();
    for (key, _) in on_policy.as_object().into_iter().chain(sac.as_object()).flatten() {
        let only = match (on_policy.get(key), sac.get(key)) {
            (Some(_), None) => " of ppo or poca",
            (None, Some(_)) => " of sac",
            _ => "",
        };
        homes.push((key.clone(), format!("under the hyperparameters{only}")));
    }
    let tops = [
        (json(serde_json::to_value(full)), "directly under the behaviour's name"),
        (json(serde_json::to_value(Config::default())), "at the left margin"),
    ];
    let mut groups: std::collections::VecDeque<(Value, String)> =
        tops.map(|(group, home)| (group, home.to_owned())).into();
    while let Some((group, home)) = groups.pop_front() {
        for (key, value) in group.as_object().into_iter().flatten() {
            homes.push((key.clone(), home.clone()));
            groups.push_back((value.clone(), format!("under {key}")));
        }
    }
    homes
}
