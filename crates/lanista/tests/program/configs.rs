//! Configuration files as people write and save them.

use std::path::PathBuf;

use lanista_experiment::config::Config;
use serde_json::{Value, json};

use crate::{Project, output, own_configs, shared_configs};

fn parse(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    Config::parse(bytes.as_ref(), false).0.map_err(|problem| problem.to_string())
}

#[test]
#[ignore = "needs ../shared/data"]
fn shared_data_typed_configs_give_their_listed_results() {
    let result = |name: &str| -> (Value, &[&str]) {
        match name {
            "bom-utf8" | "utf16le" => (json!({"/trainer_type": "ppo"}), &[]),
            "tab-before-comment" | "merge-key" => (json!({"/max_steps": 100}), &[]),
            "sac-no-hyper" => (json!({"/hyperparameters/batch_size": 128}), &[]),
            "sci-max-steps" => (json!({"/max_steps": 10000}), &[]),
            "sci-summary-freq" => (json!({"/summary_freq": 10000}), &[]),
            "quoted-false" => (json!({"/threaded": false}), &[]),
            "ppo-default-sac-behavior" => (json!({"/max_steps": 1000, "/hyperparameters/tau": 0.005}), &[]),
            "before-release-3" => (
                json!({"/trainer_type": "ppo", "/hyperparameters/batch_size": 512, "/max_steps": 200000, "/time_horizon": 200,
                    "/network_settings/hidden_units": 64, "/network_settings/normalize": true}),
                &["`lanista check` prints it"],
            ),
            "duplicate-key" => (json!({"/hyperparameters/num_epoch": 4}), &["line 6", "line 5"]),
            "typo-in-network" => {
                (json!({"/network_settings/hidden_units": 128}), &["hidden_units?", "vis_encode_type?"])
            }
            "typo-in-selfplay" => (json!({"/self_play/window": 10}), &["window?"]),
            "misplaced-keys" => {
                (json!({"/time_horizon": 64}), &["under the hyperparameters", "under the behaviour's name"])
            }
            "typo-in-hyper" => (Value::Null, &["line 5", "batch_size?"]),
            "batch-zero" => (Value::Null, &["line 5", "is 0"]),
            "batch-gt-buffer" => (Value::Null, &["line 5", "4096", "(64)"]),
            "init-path-none" => (Value::Null, &["line 4", "no such file", "`null`"]),
            "plugin-trainer" => (Value::Null, &["ppo, sac, poca", "plug-ins"]),
            "tab-indent" => (Value::Null, &["line 4", "a tab"]),
            "empty" => (Value::Null, &["no settings"]),
            _ => panic!("{name} has no listed result"),
        }
    };
    for path in shared_configs("typed-configs") {
        let (values, words) = result(path.file_stem().unwrap().to_str().unwrap());
        let project = Project::new("");
        std::fs::copy(&path, project.path("config.yaml")).unwrap();
        let text = output(project.command("check config.yaml"), values.is_null().into());
        assert!(words.iter().all(|words| text.contains(words)), "{text}");
        // Several of these files have only a token max_steps.
        let mut remarks =
            text.lines().filter(|line| !line.ends_with("would stay untrained; raise max_steps"));
        assert_eq!(remarks.any(|line| line.contains("config.yaml, line")), !words.is_empty(), "{text}");
        for (pointer, value) in values.as_object().into_iter().flatten() {
            let printed = project.command("check config.yaml").output().unwrap().stdout;
            let settings = json!(parse(printed).unwrap().settings_for("A").unwrap());
            assert_eq!(settings.pointer(pointer), Some(value), "{path:?}");
        }
    }
}

#[test]
fn a_config_means_the_same_however_it_is_saved() {
    assert_same_however_saved(own_configs());
}

#[test]
#[ignore = "needs ../shared/data"]
fn shared_data_configs_mean_the_same_however_they_are_saved() {
    assert_same_however_saved(shared_configs("configs"));
}

fn assert_same_however_saved(paths: Vec<PathBuf>) {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    };
    for path in paths {
        let clean = std::fs::read_to_string(path).unwrap();
        let config = parse(&clean).unwrap();
        let windows = clean.replace('\n', "\r\n");
        let forms: [Vec<u8>; 12] = [
            format!("\u{feff}{windows}").into(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&clean, u16::to_be_bytes),
            [b"# Gr\xf6\xdfe in ANSI\r\n", windows.as_bytes()].concat(),
            format!("# It\u{92}s Windows-1252, read as Latin-1\n{clean}").into(),
            clean.replace('\n', " \t\n\n").into(),
            clean.replace("  ", "    ").replace("- ", "-   ").into(),
            format!("---\n{}\n...", clean.replace('\n', " # why\n")).into(),
            clean.replace("true", "True").replace("false", "no").into(),
            clean.replace("000\n", "e3\n").replace("0.0003", "3e-4").into(),
            clean.replace("000\n", "_000\n").into(),
            config.to_yaml().unwrap().into(),
        ];
        for (form, saved) in forms.iter().enumerate() {
            assert_eq!(parse(saved).as_ref(), Ok(&config), "form {form} of\n{clean}");
        }
    }
}

#[test]
fn size_nesting_and_expansion_have_limits() {
    let laughs = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, level| {
        text + &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9))
    });
    let cases = [
        (format!("a: {}", "[".repeat(100_000)), "deep"),
        (laughs, "200000"),
        (" ".repeat(2 << 20), "limit of 1 MiB"),
    ];
    for (text, words) in cases {
        crate::expect(Project::new(&text).command("check config.yaml"), 1, words);
    }
}
