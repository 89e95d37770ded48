//! The table of `lanista report` sets like beside like.

use lanista_experiment::results::events::EventWriter;
use lanista_rl::statistics::{CUMULATIVE_REWARD, GROUP_REWARD, Statistics};

use crate::{Project, output};

/// Writes a run of one behaviour, with a summary every ten steps.
fn write_run(project: &Project, run: &str, curves: &[(&str, [f64; 3])]) {
    let folder = project.path("results").join(run).join("B");
    std::fs::create_dir_all(&folder).unwrap();
    let mut writer = EventWriter::create(&folder, 0, "").unwrap();
    for (index, step) in [10, 20, 30].into_iter().enumerate() {
        let mut statistics = Statistics::default();
        for (tag, values) in curves {
            statistics.add(tag, values[index]);
        }
        writer.add(step, &statistics).unwrap();
    }
}

fn report(project: &Project, runs: &str) -> String {
    output(project.command(&format!("report {runs}")), 0);
    std::fs::read_to_string(project.path("report.html")).unwrap()
}

/// The cells of a run's row, with `None` for a dash.
fn row(page: &str, run: &str) -> Vec<Option<f64>> {
    let line = page.lines().find(|line| line.contains(&format!("</i>{run}<td>"))).unwrap();
    line.split("<td>").skip(1).map(|cell| cell.parse().ok()).collect()
}

#[test]
fn own_rewards_and_group_rewards_have_columns_of_their_own() {
    let project = Project::new("");
    write_run(&project, "team", &[(CUMULATIVE_REWARD, [1.0, 12.0, 10.0]), (GROUP_REWARD, [0.0; 3])]);
    write_run(&project, "solo", &[(CUMULATIVE_REWARD, [1.0, 2.0, 3.0])]);
    let page = report(&project, "team solo");
    assert!(
        page.contains("<th>Last own reward<th>Best own reward<th>Last group reward<th>Best group reward")
    );
    assert_eq!(row(&page, "team"), [30.0, 10.0, 12.0, 0.0, 0.0].map(Some));
    assert_eq!(row(&page, "solo"), [Some(30.0), Some(3.0), Some(3.0), None, None]);
}

#[test]
fn an_easier_lesson_does_not_count_as_the_best() {
    let project = Project::new("");
    let lessons = ("Environment/Lesson Number/wall", [0.0, 1.0, 1.0]);
    write_run(&project, "climb", &[(CUMULATIVE_REWARD, [90.0, 50.0, 20.0]), lessons]);
    assert_eq!(row(&report(&project, "climb"), "climb"), [30.0, 20.0, 20.0].map(Some));
}
