//! Seeded mutation of whole inputs, for every parser written here. `LANISTA_FUZZ_SECONDS` adds that much time
//! to the fixed count of cases. A target repairs checksums, so that mutations reach the code behind them.

use std::io::{Cursor, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use lanista_experiment::config::Config;
use lanista_experiment::results::{checkpoint, events};
use lanista_experiment::torch::Archive;
use lanista_games::{Line, Random};
use lanista_rl::env::{BehaviorSpec, Record, SensorKind, Step, Team};
use lanista_unity::proto::*;
use lanista_unity::{Conversation, ImageOrder, Package, demo::Demo};
use prost::Message;
use rand::{RngExt, SeedableRng};

use crate::config_advice::TAGGED_DUMP;
use crate::{Project, SMALL, effort, fixture, shared_configs, walk};

const WORDS: &[&[u8]] = &[
    b"\xff\xff\xff\xff\x07",
    b"\xff\xff\xff\xff",
    b"\0\0\xc0\x7f",
    b"-1",
    b"0",
    b"1e30",
    b"9999999999",
    b".nan",
    b"null",
    b"[",
    b"{",
    b": ",
    b"\n  ",
    b"&a ",
    b"*a",
    b"<<: ",
    b"- ",
    b"\"",
    b"!!",
    b"\xc3\xa9",
];

fn mutate(bytes: &mut Vec<u8>, random: &mut Random) {
    let at = random.random_range(0..=bytes.len());
    let span = at..bytes.len().min(at + random.random_range(0..24));
    let word = WORDS[random.random_range(0..WORDS.len())];
    let digit =
        bytes[at..].iter().position(u8::is_ascii_digit).map_or(at..at, |offset| at + offset..at + offset + 1);
    let (range, new) = match random.random_range(0..8) {
        0 => (span, Vec::new()),
        1 => (at..at, bytes[span].to_vec()),
        2 => (at..at, word.to_vec()),
        3 => (at..bytes.len().min(at + word.len()), word.to_vec()),
        4 => (digit, word.to_vec()),
        5 => (at..bytes.len().min(at + 1), vec![random.random_range(0..5)]),
        _ => (at..bytes.len().min(at + 1), vec![random.random()]),
    };
    bytes.splice(range, new);
}

/// `accepts` must take every seed, must take some mutations and refuse others, and must never panic.
fn fuzz(seeds: &[Vec<u8>], accepts: impl Fn(&[u8]) -> bool) {
    assert!(!seeds.is_empty() && seeds.iter().all(|seed| accepts(seed)));
    let seconds = effort("LANISTA_FUZZ_SECONDS", 0);
    let start = Instant::now();
    let mut outcomes = [0; 2];
    for case in (0..).take_while(|&case| case < 2000 || start.elapsed().as_secs() < seconds) {
        let random = &mut Random::seed_from_u64(case);
        let mut bytes = seeds[random.random_range(0..seeds.len())].clone();
        for _ in 0..random.random_range(1..4) {
            mutate(&mut bytes, random);
        }
        let accepted =
            catch_unwind(AssertUnwindSafe(|| accepts(&bytes))).unwrap_or_else(|_| panic!("case {case}"));
        outcomes[usize::from(accepted)] += 1;
    }
    println!("refused and accepted: {outcomes:?}");
    assert!(!outcomes.contains(&0));
}

fn stored(extension: &str) -> Vec<Vec<u8>> {
    let paths =
        walk(&fixture("")).into_iter().filter(|path| path.extension().is_some_and(|own| own == extension));
    paths.map(|path| std::fs::read(path).unwrap()).collect()
}

fn every_sensor() -> BehaviorSpec {
    let image = SensorKind::Image { height: 2, width: 2, channels: 3 };
    Line::new(
        &[SensorKind::Vector { len: 2 }, image, SensorKind::Entities { capacity: 2, features: 1 }],
        1,
        1,
    )
    .spec
}

#[test]
fn yaml() {
    let mut seeds = stored("yaml");
    seeds.push(SMALL.into());
    seeds.push(TAGGED_DUMP.into());
    seeds.push("default:\n  trainer: ppo\n  use_recurrent: true\nA:\n  batch_size: 64\n".into());
    fuzz_configs(&seeds);
}

#[test]
#[ignore = "needs ../shared/data"]
fn shared_data_yaml() {
    let official = shared_configs("configs").into_iter().map(|path| std::fs::read(path).unwrap());
    fuzz_configs(&official.collect::<Vec<_>>());
}

fn fuzz_configs(seeds: &[Vec<u8>]) {
    fuzz(seeds, |bytes| {
        Config::parse(bytes, false)
            .0
            .is_ok_and(|config| config.parameters(1).len() < 99 && config.to_yaml().is_ok())
    });
}

#[test]
fn recordings() {
    let mut file = crate::official::recording(&every_sensor());
    file.truncate(1000);
    // Without its count of steps, a file ends wherever its records do.
    file[..33].fill(0);
    fuzz(&[file, crate::official::recording(&every_sensor())], |bytes| {
        Demo::parse(bytes.to_vec().into(), ImageOrder::Planar)
            .and_then(|demo| demo.fitted_to(&every_sensor()))
            .is_ok()
    });
}

#[test]
fn protocol() {
    let mut team = Team::new("B", 0, Arc::new(every_sensor()));
    for (column, count) in team.observations.columns.iter_mut().zip([2, 12, 2]) {
        column.push(&vec![0.5; count]).unwrap();
    }
    team.push(Record { group: 1, ..Record::default() }, None);
    let plain = AgentInfo::of(&team, 0);
    let brain = Brain::of(&team);
    let mut png = Vec::new();
    let mut encoder = png::Encoder::new(&mut png, 2, 2);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header().unwrap().write_image_data(&[7; 12]).unwrap();
    let mut compressed = AgentInfo { id: 1, ..plain.clone() };
    compressed.observations[1] = Observation {
        compression: PNG,
        compressed: png.into(),
        floats: None,
        ..plain.observations[1].clone()
    };
    let statistic = b"\xb7\xf7\xd8\xa1\xc8\xce\xf9\x50\xb7\x8b\xd3\xe1\x65\xa7\x85\x20\x0d\0\0\0\x01\0\0\0k\0\0\x80\x3f\0\0\0\0";
    let agents =
        vec![AgentsEntry { key: brain.name.clone(), list: AgentList { agents: vec![plain, compressed] } }];
    let step = Some(StepOutput { agents, side_channel: statistic[..].into() });
    let hello = Some(UnityHello {
        communication_version: "1.5.0".into(),
        package_version: "4.0.1".into(),
        capabilities: Some(Capabilities::ALL),
        brains: vec![brain],
    });
    let clean = UnityMessage { output: Some(Output { step, hello }), ..UnityMessage::with_status(OK) };

    fuzz(&[clean.encode_to_vec()], |bytes| {
        let Ok(message) = UnityMessage::from_unity(bytes.to_vec().into()) else { return false };
        let Ok((mut conversation, _)) = Conversation::open(message.clone(), Default::default()) else {
            return false;
        };
        let mut step = Step::default();
        [message.clone(), clean.clone(), message].into_iter().all(|message| {
            for team in &mut step.teams {
                team.actions = vec![0.0; team.spec.actions.columns() * team.decisions().count()];
            }
            conversation.answer(&step);
            step.clear();
            conversation.hear(message, &mut step).is_ok()
        })
    });
}

#[test]
fn pickles() {
    let mut zip = zip::ZipArchive::new(Cursor::new(std::fs::read(fixture("reference.pt")).unwrap())).unwrap();
    let read = |index| {
        let mut entry = zip.by_index(index).ok()?;
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        Some((entry.name().unwrap().into_owned(), bytes))
    };
    let (pickle, rest): (Vec<_>, Vec<_>) =
        (0..).map_while(read).partition(|(name, _)| name.ends_with("data.pkl"));
    fuzz(&[pickle[0].1.clone()], |bytes| {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, bytes) in
            rest.iter().map(|(name, bytes)| (name, &bytes[..])).chain([(&pickle[0].0, bytes)])
        {
            let stored =
                zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
            zip.start_file(name, stored).unwrap();
            zip.write_all(bytes).unwrap();
        }
        let Ok(archive) = Archive::parse(zip.finish().unwrap().into_inner()) else { return false };
        let spec =
            BehaviorSpec { sensors: archive.sensors().unwrap_or_default(), actions: archive.actions() };
        archive
            .spec(&spec)
            .and_then(|spec| archive.import(spec, archive.settings(&Default::default())?))
            .is_ok()
    });
}

#[test]
fn checkpoints() {
    let file = stored("safetensors").remove(0);
    let (_, metadata) = safetensors::SafeTensors::read_metadata(&file).unwrap();
    let entries = metadata.metadata().clone().unwrap();
    let mut tensors = safetensors::SafeTensors::deserialize(&file).unwrap().tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let data: Vec<u8> =
        tensors.iter().flat_map(|(name, view)| [name.as_bytes(), view.data()].concat()).collect();
    fuzz(&[entries["state"].clone().into()], |bytes| {
        let state = String::from_utf8_lossy(bytes).into_owned();
        let mut entries = entries.clone();
        let checksum = format!("{:08x}", crc32c::crc32c_append(crc32c::crc32c(state.as_bytes()), &data));
        entries.extend([("state".into(), state), ("checksum".into(), checksum)]);
        let decoded = checkpoint::decode(&safetensors::serialize(tensors.clone(), Some(entries)).unwrap());
        decoded.is_ok_and(|(_, state)| {
            lanista_unity::export(&state.model, &state.weights, Package::CURRENT).is_ok()
        })
    });
}

#[test]
fn buffers() {
    let specs: Vec<_> =
        stored("safetensors").iter().map(|bytes| checkpoint::decode(bytes).unwrap().0.spec).collect();
    fuzz(&stored("buffer"), |bytes| specs.iter().any(|spec| checkpoint::decode_buffer(bytes, spec).is_ok()));
}

#[test]
fn models() {
    let (_, state) = checkpoint::decode(&stored("safetensors")[0]).unwrap();
    let model = lanista_unity::export(&state.model, &state.weights, Package::CURRENT).unwrap();
    fuzz(&[model.to_bytes().unwrap()], |bytes| {
        lanista_onnx::Model::from_bytes(bytes.to_vec()).is_ok_and(|model| {
            let problems =
                [Package(2, 0, 1), Package::CURRENT].map(|package| lanista_unity::check(&model, package));
            model.to_string().contains("obs_0") && problems[1].is_empty()
        })
    });
}

#[test]
fn event_files() {
    let project = Project::new("");
    let mut statistics = lanista_rl::statistics::Statistics::default();
    statistics.add("Reward", 1.0);
    std::fs::create_dir(project.path("events")).unwrap();
    events::EventWriter::create(&project.path("events"), 0, "text").unwrap().add(1, &statistics).unwrap();
    fuzz(&[project.files("events").remove(0).1], |bytes| {
        let mut curves = events::Curves::new();
        events::add_curves(bytes, &mut curves);
        !curves.is_empty()
    });
}
