//! A built player for the tests: `--mlagents-port PORT ... GAME`, as `--env` and `--env-args` start it.

use lanista_games::{Corridor, Line, Pendulum, Playground};
use lanista_rl::{Cause, SensorKind};

fn main() -> Result<(), Cause> {
    let arguments: Vec<String> = std::env::args().collect();
    let mut from_flag = arguments.iter().skip_while(|word| *word != "--mlagents-port");
    let port = from_flag.nth(1).ok_or("--mlagents-port is missing")?.parse()?;
    let game = arguments.last().map_or("", String::as_str);
    lanista_unity::play(port, |seed| built_in(game, seed))
}

fn built_in(game: &str, seed: i32) -> Playground {
    let playground = Playground::new(seed as u64);
    let team = |team| Line { team, agents: 2, ..Line::new(&[SensorKind::Vector { len: 1 }], 0, 1) };
    match game {
        "pendulum" => playground.with(16, Pendulum::default()),
        "corridor" => playground.with(16, Corridor::default()),
        "teams" => playground.with(4, team(0)).with(4, team(1)),
        other => panic!("there is no game {other:?}"),
    }
}
