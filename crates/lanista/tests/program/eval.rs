//! `lanista eval` measures a checkpoint as it is, and always comes to an end.

use crate::history::{TINY, learn};
use crate::{Project, expect, fixture, output};

fn trained(game: &str) -> Project {
    let project = Project::new(TINY);
    output(learn(&project, "config.yaml", game), 0);
    project
}

#[test]
fn episodes_that_never_end_are_announced_and_then_left_out() {
    let project = trained("line");
    let before = project.files("results");
    let text = output(project.playing("eval ppo --episodes=20 --patience=200", "line,endless=1"), 0);
    assert!(text.contains("eval waits for"), "{text}");
    assert!(text.contains("over 19 episodes of the 20 asked for; it leaves out 1"), "{text}");

    expect(project.playing("eval ppo --patience=50", "empty,endless=2"), 1, "set Max Step");
    assert!(project.files("results") == before);
}

#[test]
fn a_behaviour_that_does_not_play_is_named() {
    let project = trained("line,late=5");
    expect(project.playing("eval ppo/Late --patience=50", "line"), 1, "no agent of Late asked");
    expect(project.playing("eval ppo --episodes=2", "line"), 0, "Late never asked for a decision");
}

#[test]
fn a_model_is_never_altered_to_fit_the_game() {
    let project = trained("line");
    expect(project.playing("eval ppo", "line,values=9"), 1, "measure it in the game that it was trained in");
    expect(project.playing("eval ppo", "pendulum"), 1, "there are checkpoints only for");

    std::fs::copy(fixture("reference.pt"), project.path("copied.pt")).unwrap();
    expect(project.playing("eval copied.pt --episodes=2", "line"), 0, "Line: mean return");
    expect(
        project.playing("eval copied.pt", "line,values=9"),
        1,
        "measure it in the game that it was trained in",
    );
}

#[test]
fn group_rewards_count_and_are_shown_apart() {
    let project = trained("teams");
    let text = output(project.playing("eval ppo --episodes=8", "teams"), 0);
    assert!(text.contains("over 8 episodes (own ") && text.contains(", group "), "{text}");
}
