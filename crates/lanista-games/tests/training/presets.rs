//! The settings and specs that tests start from.

use lanista_rl::env::{Actions, BehaviorSpec, Sampler, Sensor, SensorKind};
use lanista_rl::run::{Criteria, Lesson, Measure, Parameter};
use lanista_rl::settings::{AlgorithmSettings, Auto, Poca, Ppo, Sac, Schedule, Settings, TrainerType};

pub const NUMBER: SensorKind = SensorKind::Vector { len: 1 };

/// The base settings of ML-Agents' own learning tests.
pub fn base(trainer_type: TrainerType) -> Settings {
    let mut settings = Settings { summary_freq: 500, ..Settings::of(trainer_type) };
    settings.network_settings.num_layers = 1;
    if trainer_type == TrainerType::Sac {
        *sac(&mut settings) = Sac {
            learning_rate: 5e-3,
            batch_size: 8,
            buffer_size: 5000,
            buffer_init_steps: 100,
            tau: 0.01,
            init_entcoef: 0.01,
            ..Sac::default()
        };
        settings.network_settings.hidden_units = 16;
        settings.max_steps = 1000;
    } else {
        *on_policy(&mut settings) = Ppo {
            learning_rate: 5e-3,
            batch_size: 16,
            buffer_size: 64,
            learning_rate_schedule: Schedule::Constant,
            beta_schedule: Some(Schedule::Linear),
            epsilon_schedule: Some(Schedule::Linear),
            ..Ppo::default()
        };
        settings.network_settings.hidden_units = 32;
        settings.max_steps = 3000;
    }
    settings
}

/// `auto` with a fixed number of gradient steps.
pub fn auto(max_steps: u64) -> Settings {
    let algorithm = AlgorithmSettings::Auto(Auto { steps_per_update: Some(4.0), ..Auto::default() });
    Settings { algorithm, max_steps, ..Settings::of(TrainerType::Auto) }
}

pub fn on_policy(settings: &mut Settings) -> &mut Ppo {
    match &mut settings.algorithm {
        AlgorithmSettings::Ppo(own) | AlgorithmSettings::Poca(Poca(own)) => own,
        other => panic!("{} is not on-policy", other.name()),
    }
}

pub fn sac(settings: &mut Settings) -> &mut Sac {
    let AlgorithmSettings::Sac(own) = &mut settings.algorithm else { panic!("not SAC") };
    own
}

pub fn set_rate(settings: &mut Settings, rate: f64) {
    match &mut settings.algorithm {
        AlgorithmSettings::Sac(own) => own.learning_rate = rate,
        _ => on_policy(settings).learning_rate = rate,
    }
}

pub fn set_sizes(settings: &mut Settings, batch: usize, buffer: usize, max_steps: u64) {
    settings.max_steps = max_steps;
    if let AlgorithmSettings::Sac(own) = &mut settings.algorithm {
        own.batch_size = batch;
        own.buffer_size = buffer;
    } else {
        on_policy(settings).batch_size = batch;
        on_policy(settings).buffer_size = buffer;
    }
}

/// Vector sensors of these names and lengths, and one continuous action.
pub fn vectors(sensors: &[(&str, usize)]) -> BehaviorSpec {
    let sensor = |&(name, len): &(&str, usize)| Sensor {
        name: name.into(),
        ..Sensor::new(SensorKind::Vector { len })
    };
    BehaviorSpec {
        sensors: sensors.iter().map(sensor).collect(),
        actions: Actions { continuous: 1, branches: vec![] },
    }
}

/// A parameter that goes from zero to one when behaviour `B` has taken this share of its `max_steps`.
pub fn two_lessons(name: &str, share: f64) -> Parameter {
    let criteria = Criteria {
        behavior: "B".into(),
        measure: Measure::Progress,
        threshold: share,
        ..Criteria::default()
    };
    let lessons = vec![
        Lesson { value: Sampler::constant(0.0), name: "first".into(), completion_criteria: Some(criteria) },
        Lesson { value: Sampler::constant(1.0), name: "last".into(), completion_criteria: None },
    ];
    Parameter { name: name.into(), lessons }
}
