//! A built player for the tests: `--mlagents-port PORT ... GAME`, as `--env` and `--env-args` start it.
//!
//! `GAME` is a name, and then any of these options, each as `,option=number`:
//! - `values`: the length of the vector sensor in the game `line`.
//! - `late`: the exchange at which `line` gains a second behaviour, `Late`.
//! - `endless`: how many more agents `line` has, whose episodes never end.
//! - `crash`: the exchange at which the player ends without a word.

use std::collections::BTreeMap;

use lanista_games::{Corridor, Line, Pendulum, Playground};
use lanista_rl::env::{Sampler, SensorKind, Step};
use lanista_rl::{Cause, Environment};

/// A game that changes at counted exchanges.
struct Scripted {
    playground: Playground,
    options: BTreeMap<String, usize>,
    exchanges: usize,
}

fn main() -> Result<(), Cause> {
    let arguments: Vec<String> = std::env::args().collect();
    let mut from_flag = arguments.iter().skip_while(|word| *word != "--mlagents-port");
    let port = from_flag.nth(1).ok_or("--mlagents-port is missing")?.parse()?;
    let mut words = arguments.last().map_or("", String::as_str).split(',');
    let game = words.next().unwrap_or_default();
    let mut options = BTreeMap::new();
    for word in words {
        let (option, number) = word.split_once('=').ok_or("write an option as option=number")?;
        options.insert(option.to_owned(), number.parse()?);
    }
    let values = options.get("values").copied().unwrap_or(8);
    let endless = options.get("endless").copied().unwrap_or(0);
    let stuck = Line { step_size: 0.0, ..line("Line", values) };
    lanista_unity::play(port, |seed| Scripted {
        playground: built_in(game, values, seed).with(endless, stuck),
        options,
        exchanges: 0,
    })
}

fn built_in(game: &str, values: usize, seed: i32) -> Playground {
    let playground = Playground::new(seed as u64);
    let team = |team| Line { team, agents: 2, ..Line::new(&[SensorKind::Vector { len: 1 }], 0, 1) };
    match game {
        "pendulum" => playground.with(16, Pendulum::default()),
        "corridor" => playground.with(16, Corridor::default()),
        "teams" => playground.with(4, team(0)).with(4, team(1)),
        "empty" => playground,
        "line" => playground.with(8, line("Line", values)),
        other => panic!("there is no game {other:?}"),
    }
}

/// Has episodes of a few steps, and names its sensor as Unity does.
fn line(behavior: &str, values: usize) -> Line {
    let mut line = Line::new(&[SensorKind::Vector { len: values }], 2, 0);
    line.behavior = behavior.to_owned();
    line.step_size = 1.0;
    line.spec.sensors[0].name = format!("VectorSensor_size{values}");
    line
}

impl Environment for Scripted {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        self.exchanges += 1;
        if self.options.get("crash") == Some(&self.exchanges) {
            std::process::exit(3);
        }
        if self.options.get("late") == Some(&self.exchanges) {
            self.playground =
                std::mem::replace(&mut self.playground, Playground::new(0)).with(8, line("Late", 8));
        }
        self.playground.observe(step)
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        self.playground.act(step)
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.playground.configure(parameters, reset)
    }
}
