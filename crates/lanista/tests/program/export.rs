//! `lanista export` finds a `.pt` file's true sensors, and loses no model.
//!
//! `mlagents-learn` made the fixtures. In `forced`, a run with 6 observations replaced a longer one with fewer, whose
//! last model was left behind. The model in `old-names` calls its input `vector_observation`.

use crate::{Project, expect, fixture, output, walk};

fn with_fixture(name: &str) -> Project {
    let project = Project::new("");
    for file in walk(&fixture(name)) {
        let copy = project.path(name).join(file.strip_prefix(fixture(name)).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
    project
}

#[test]
fn a_pt_takes_its_sensors_from_its_own_model_and_never_from_a_stale_one() {
    let project = with_fixture("forced");
    output(project.command("export forced/Grown"), 0);
    expect(project.command("inspect Grown.onnx"), 0, "obs_0: float32 [batch, 6]");

    // Not even the right name makes a stale model its own.
    let own = project.path("forced/Grown/Grown-632.onnx");
    std::fs::rename(project.path("forced/Grown/Grown-1112.onnx"), own).unwrap();
    expect(project.command("export forced/Grown -o given.onnx"), 1, "--sensors");
    output(project.command("export forced/Grown -o given.onnx --sensors=6"), 0);
    assert!(project.files("given.onnx")[0].1 == project.files("Grown.onnx")[0].1);
    expect(project.command("export forced/Grown --sensors=5"), 1, "trained with other sensors");
}

#[test]
fn a_model_with_the_old_input_names_shows_its_sensors() {
    let project = with_fixture("old-names");
    output(project.command("export old-names/B"), 0);
    expect(project.command("inspect B.onnx"), 0, "obs_0: float32 [batch, 6]");
}

#[test]
fn a_model_in_the_way_is_kept_once_and_outside_assets() {
    let project = with_fixture("old-names");
    std::fs::create_dir_all(project.path("Assets/Models")).unwrap();
    let cases = [
        ("B.onnx", "", "B.old1.onnx"),
        ("Assets/Models/Boss.onnx", "-o Assets/Models/Boss.onnx", "Boss.old1.onnx"),
    ];
    for (model, flags, copy) in cases {
        let export = || project.command(&format!("export old-names {flags}"));
        for _ in 0..2 {
            std::fs::write(project.path(model), "shipped").unwrap();
            expect(export(), 0, copy);
        }
        assert!(!output(export(), 0).contains("Kept"));
        assert_eq!(project.files(copy)[0].1, b"shipped");
        assert!(!project.path(&copy.replace("old1", "old2")).exists());
    }
    assert_eq!(project.files("Assets").len(), 1);
}
