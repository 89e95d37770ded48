//! The server, against a client that says exactly what each test needs.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use lanista_games::Line;
use lanista_rl::Environment;
use lanista_rl::env::Uniform;
use lanista_rl::env::{Record, Sampler, SensorKind, Status, Step, Team};
use lanista_unity::proto::*;
use lanista_unity::{
    Client, Conversation, Error, ImageOrder, MAX_MESSAGE, Package, PlayerSetup, Unity, UnityOptions,
};

fn greeting(package: &str, hybrid_actions: bool) -> UnityMessage {
    let capabilities = Some(Capabilities { hybrid_actions, ..Capabilities::ALL });
    let hello = UnityHello {
        communication_version: "1.5.0".into(),
        package_version: package.into(),
        capabilities,
        brains: vec![],
    };
    UnityMessage { output: Some(Output { step: None, hello: Some(hello) }), ..UnityMessage::with_status(OK) }
}

/// A conversation past its handshake.
fn conversation(package: &str, number: u32, image_order: Option<ImageOrder>) -> Conversation {
    let setup = PlayerSetup { number, image_order, ..PlayerSetup::default() };
    let (mut conversation, _) = Conversation::open(greeting(package, package > "1.7"), setup).unwrap();
    conversation.answer(&Step::default());
    conversation
}

/// One record for each status, whose every observed value is its position.
fn message(key: &str, kind: SensorKind, statuses: &[Status]) -> UnityMessage {
    let mut team = Team::new("", 0, Arc::new(Line::new(&[kind], 1, 1).spec));
    for (row, &status) in statuses.iter().enumerate() {
        team.observations.columns[0].push(&vec![row as f32; kind.count()]).unwrap();
        team.push(Record { status, ..Record::default() }, None);
    }
    let list = AgentList { agents: (0..statuses.len()).map(|row| AgentInfo::of(&team, row)).collect() };
    let step =
        Some(StepOutput { agents: vec![AgentsEntry { key: key.into(), list }], ..StepOutput::default() });
    let hello = Some(UnityHello {
        brains: vec![Brain { name: key.into(), ..Brain::of(&team) }],
        ..UnityHello::default()
    });
    UnityMessage { output: Some(Output { step, hello }), ..UnityMessage::with_status(OK) }
}

fn agents(message: &mut UnityMessage) -> &mut Vec<AgentInfo> {
    &mut message.output.as_mut().unwrap().step.as_mut().unwrap().agents[0].list.agents
}

const NUMBER: SensorKind = SensorKind::Vector { len: 1 };
const PAIR: SensorKind = SensorKind::Vector { len: 2 };

#[test]
fn players_share_one_batch_and_each_gets_its_own_decisions_back() {
    use Status::{Deciding, Ended};
    let mut step = Step::default();
    let mut players = [conversation("3.0.0", 0, None), conversation("1.0.8", 1, None)];
    players[0].hear(message("a?b:c?team=2", NUMBER, &[Ended, Deciding]), &mut step).unwrap();
    players[1].hear(message("a?b:c?team=2", NUMBER, &[Deciding, Ended, Deciding]), &mut step).unwrap();
    assert_eq!((step.teams.len(), step.teams[0].behavior.as_str(), step.teams[0].id), (1, "a?b:c", 2));
    step.teams[0].actions = vec![0.1, 1.0, 0.2, 0.0, 0.3, 1.0];
    let [first, second] = players
        .map(|mut player| player.answer(&step).input.unwrap().step.unwrap().actions.remove(0).list.actions);
    assert_eq!(first, [Action { deprecated: vec![], continuous: vec![0.1], discrete: vec![1] }]);
    assert_eq!(
        second.iter().map(|action| &action.deprecated[..]).collect::<Vec<_>>(),
        [[0.2, 0.0], [0.3, 1.0]]
    );
}

#[test]
fn every_package_gives_the_same_pixels_and_the_order_can_be_overridden() {
    let channels_last = [1.0, 4.0, 2.0, 5.0, 3.0, 6.0];
    let planar = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let cases = [
        ("1.0.8", [1, 3, 2], vec![], channels_last, None),
        ("2.0.1", [1, 3, 2], vec![2, 2, 1], channels_last, None),
        ("3.0.0-exp.1", [2, 1, 3], vec![1, 2, 2], channels_last, None),
        ("4.0.0", [2, 1, 3], vec![], channels_last, None),
        ("4.0.0", [2, 1, 3], vec![1, 2, 2], planar, Some(ImageOrder::Planar)),
        ("4.0.1", [2, 1, 3], vec![1, 2, 2], planar, None),
    ];
    for (package, shape, properties, sent, order) in cases {
        let mut message = message("B", NUMBER, &[Status::Deciding]);
        let mut step = Step::default();
        let mut pixels = lanista_graph::Buffer::default();
        let floats = Some(Floats { data: sent.into_iter().flat_map(f32::to_le_bytes).collect() });
        agents(&mut message)[0].observations[0] =
            Observation { shape: shape.into(), properties, floats, ..Observation::default() };
        conversation(package, 0, order).hear(message, &mut step).unwrap();
        step.teams[0].observations.columns[0].append_to(0..1, &mut pixels);
        assert_eq!(
            (step.teams[0].spec.sensors[0].kind, &pixels[..]),
            (SensorKind::Image { height: 1, width: 3, channels: 2 }, &channels_last[..]),
            "{package}"
        );
    }
}

#[test]
fn bad_records_name_the_behaviour_the_sensor_and_the_remedy() {
    type Damage = fn(&mut Observation);
    let cases: [(Damage, &str); 5] = [
        (
            |seen| seen.shape[0] = 3,
            "it is a 2x3 image with 1 channels where others are a 2x2 image with 1 channels; give all agents",
        ),
        (|seen| seen.floats = None, "it declares 4 values but sent 0; make the sensor"),
        (
            |seen| {
                seen.compression = PNG;
                seen.compressed = vec![1; 40].into();
            },
            "its PNG data is unusable (it is cut short); set the sensor's",
        ),
        (|seen| seen.shape = vec![i32::MAX; 3], "has more than 67108864 values"),
        (|seen| seen.shape.truncate(2), "it has 2 axes but is not a vector"),
    ];
    for (damage, expected) in cases {
        let mut message = message(
            "Eye?team=0",
            SensorKind::Image { height: 2, width: 2, channels: 1 },
            &[Status::Deciding; 2],
        );
        agents(&mut message)[0].observations[0].name = "Camera".into();
        damage(&mut agents(&mut message)[1].observations[0]);
        let error =
            conversation("2.0.1", 0, None).hear(message, &mut Step::default()).unwrap_err().to_string();
        assert!(
            error.starts_with("behaviour \"Eye\": sensor 0 (\"Camera\") of agent 0: ")
                && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn players_draw_different_parameters_and_an_unchanged_sampler_is_not_restarted() {
    let parameters = [("mass".to_owned(), Sampler::Uniform(Uniform { seed: 5, ..Uniform::default() }))];
    let [first, second] = [0, 1].map(|player| {
        let mut conversation = conversation("3.0.0", player, None);
        [(); 2].map(|()| {
            conversation
                .configure(&parameters, false)
                .map(|()| conversation.answer(&Step::default()).input.unwrap().step.unwrap().side_channel)
                .unwrap()
        })
    });
    assert!(first[0] != second[0] && first[0].len() == second[0].len() && first[1].is_empty());
}

#[test]
fn a_message_of_nothing_but_empty_records_is_refused_before_it_is_unpacked() {
    let nest = |tag: u8, inner: Vec<u8>| {
        let mut outer = vec![tag << 3 | 2];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    };
    let bomb = [2, 2, 1, 2].into_iter().fold([10, 0].repeat(5_000_000), |inner, tag| nest(tag, inner));
    assert_eq!(
        UnityMessage::from_unity(bomb.into()).unwrap_err().to_string(),
        "a message has more than 2000000 fields"
    );
}

/// What a conversation says to an image of this shape: its error, or else its warnings.
fn complaints_about_image(package: &str, shape: [i32; 3], png_size: Option<(u32, u32)>) -> String {
    let mut observation = Observation { shape: shape.into(), ..Observation::default() };
    if let Some((width, height)) = png_size {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header().unwrap().write_image_data(&vec![0; (3 * width * height) as usize]).unwrap();
        observation.compression = PNG;
        observation.compressed = file.into();
    } else {
        observation.floats =
            Some(Floats { data: vec![0; 4 * shape.iter().product::<i32>() as usize].into() });
    }
    let mut message = message("B", NUMBER, &[Status::Deciding]);
    agents(&mut message)[0].observations[0] = observation;
    let mut conversation = conversation(package, 0, None);
    match conversation.hear(message, &mut Step::default()) {
        Ok(()) => conversation.take_warnings().concat(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn a_sensor_in_the_wrong_axis_order_is_told_the_right_one() {
    let png = Some((40, 30));
    for (shape, png) in [([30, 40, 3], png), ([60, 40, 3], png), ([30, 40, 1], None)] {
        let said = complaints_about_image("3.0.0", shape, png);
        assert!(
            said.contains("old axis order") && said.contains("Visual(channels, height, width)"),
            "{said}"
        );
        assert!(!said.contains("PNG"));
    }
    assert!(complaints_about_image("2.0.1", [3, 30, 40], png).contains("Visual(height, width, channels)"));
    assert_eq!(complaints_about_image("3.0.0", [3, 30, 40], png), "");
    assert_eq!(complaints_about_image("3.0.0", [3, 30, 40], None), "");
    assert_eq!(complaints_about_image("2.0.1", [30, 40, 3], None), "");
}

#[test]
fn a_foreign_protocol_is_refused_and_missing_capabilities_are_warned_of() {
    let open = |change: fn(&mut UnityHello)| {
        let mut greeting = greeting("3.0.0", true);
        change(greeting.output.as_mut().unwrap().hello.as_mut().unwrap());
        match Conversation::open(greeting, PlayerSetup::default()) {
            Ok((mut conversation, _)) => conversation.take_warnings().concat(),
            Err(error) => error.to_string(),
        }
    };
    assert_eq!(open(|hello| hello.communication_version = "1.9.0".into()), "");
    assert!(open(|hello| hello.communication_version = "0.16.0".into()).ends_with("1.0 or later"));
    assert!(open(|hello| hello.communication_version = "2.0.0".into()).contains("update Lanista"));
    assert!(open(|hello| hello.capabilities = None).contains("base reinforcement learning capabilities"));
}

#[test]
fn each_unknown_side_channel_is_named_once() {
    let mut conversation = conversation("3.0.0", 0, None);
    for id in [0x11, 0x22, 0x11] {
        let side_channel = [&[id; 16][..], &[0; 4]].concat().into();
        let output = Output { step: Some(StepOutput { side_channel, agents: vec![] }), hello: None };
        let message = UnityMessage { output: Some(output), ..UnityMessage::with_status(OK) };
        conversation.hear(message, &mut Step::default()).unwrap();
    }
    let warnings = conversation.take_warnings();
    assert_eq!(warnings.len(), 2);
    assert!(warnings[1].contains("22222222-2222-2222-2222-222222222222"));
}

#[test]
fn built_players_must_agree_on_sensors_and_actions() {
    let mut step = Step::default();
    let mut hear = |player, message| conversation("3.0.0", player, None).hear(message, &mut step);
    hear(0, message("B", NUMBER, &[Status::Deciding])).unwrap();
    assert!(matches!(hear(1, message("B", PAIR, &[Status::Deciding])), Err(Error::Behavior { .. })));
    assert!(hear(2, with_other_actions()).unwrap_err().to_string().contains("--resume"));
}

fn with_other_actions() -> UnityMessage {
    let mut message = message("B", NUMBER, &[Status::Deciding]);
    let hello = message.output.as_mut().unwrap().hello.as_mut().unwrap();
    hello.brains[0].actions.as_mut().unwrap().continuous = 4;
    message
}

/// An Editor that never times out.
fn editor() -> (Unity, u16) {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let options = UnityOptions { port, timeout: Duration::MAX, ..UnityOptions::default() };
    (Unity::start(options).unwrap(), port)
}

/// Answers with zeros until the server fails or has records, which it leaves unanswered.
fn serve_until_records(unity: &mut Unity, step: &mut Step) -> Result<(), String> {
    loop {
        for team in &mut step.teams {
            team.actions = vec![0.0; team.spec.actions.columns() * team.decisions().count()];
        }
        unity.act(step).unwrap();
        step.clear();
        unity.observe(step).map_err(|error| error.to_string())?;
        if step.teams.iter().any(|team| !team.records.is_empty()) {
            return Ok(());
        }
    }
}

fn connect(port: u16) -> Client {
    let mut client = Client::connect(port).unwrap();
    client.greet(Package(2, 3, 0)).unwrap();
    assert_eq!(
        client.exchange(&UnityMessage::with_status(OK)).unwrap().input.unwrap().step.unwrap().command,
        RESET
    );
    client
}

#[test]
fn a_message_far_over_four_mebibytes_passes_strangers_are_turned_away_and_quitting_is_status_400() {
    let (mut unity, port) = editor();
    let mut step = Step::default();
    let player = std::thread::spawn(move || {
        std::io::Write::write_all(
            &mut TcpStream::connect(("127.0.0.1", port)).unwrap(),
            b"GET / HTTP/1.1\r\nHost: a browser\r\n\r\n",
        )
        .unwrap();
        let mut client = connect(port);
        assert!(Client::connect(port).unwrap().greet(Package::CURRENT).is_err());
        let large = message("B", SensorKind::Vector { len: 1 << 20 }, &[Status::Deciding; 10]);
        assert_eq!(
            client.exchange(&large).unwrap().input.unwrap().step.unwrap().actions[0].list.actions.len(),
            10
        );
        client.exchange(&message("C", NUMBER, &[Status::Deciding])).unwrap()
    });
    serve_until_records(&mut unity, &mut step).unwrap();
    assert_eq!(step.teams[0].records.len(), 10);
    serve_until_records(&mut unity, &mut step).unwrap();
    drop(unity);
    assert_eq!(player.join().unwrap(), UnityMessage::with_status(QUIT));
}

#[test]
fn a_new_play_may_change_a_behaviour_but_a_running_one_may_not() {
    let (mut unity, port) = editor();
    let plain = || message("B", NUMBER, &[Status::Deciding]);
    let wider = || message("B", PAIR, &[Status::Deciding]);
    let mut renamed = wider();
    agents(&mut renamed)[0].observations[0].name = "Rays".into();
    let plays = [plain(), plain(), wider(), renamed, with_other_actions()];
    let game = std::thread::spawn(move || {
        for message in plays {
            let mut client = connect(port);
            client.exchange(&message).unwrap();
            client.exchange(&UnityMessage::with_status(QUIT)).unwrap();
        }
        let mut client = connect(port);
        client.exchange(&plain()).unwrap();
        _ = client.exchange(&wider());
    });

    let mut step = Step::default();
    let mut specs = Vec::new();
    for _ in 0..6 {
        serve_until_records(&mut unity, &mut step).unwrap();
        assert_eq!(step.teams.len(), 1);
        specs.push(step.teams[0].spec.clone());
    }
    let replaced: Vec<bool> = specs.windows(2).map(|pair| !Arc::ptr_eq(&pair[0], &pair[1])).collect();
    assert_eq!(replaced, [false, true, true, true, true]);
    assert_eq!(specs[2].sensors[0].kind, PAIR);
    assert_eq!(specs[3].sensors[0].name, "Rays");
    assert_eq!(specs[4].actions.continuous, 4);

    let error = serve_until_records(&mut unity, &mut step).unwrap_err();
    assert!(error.contains("it is 2 values where others are 1 values"), "{error}");
    drop(unity);
    game.join().unwrap();
}

#[test]
fn a_second_trainer_for_the_editor_is_told_of_the_port_that_the_editor_obeys() {
    let (_first, port) = editor();
    let error = Unity::start(UnityOptions { port, ..UnityOptions::default() }).err().unwrap().to_string();
    assert!(error.starts_with(&format!("port {port} is in use")));
    assert!(error.contains("Project Settings") && error.contains("--port-of-editor"));
    assert!(!error.contains("--base-port"));
}

#[test]
fn an_oversized_message_and_garbage_are_explained() {
    let oversized = [&[0][..], &(MAX_MESSAGE as u32 + (1 << 20)).to_be_bytes()].concat();
    let garbage = vec![0, 0, 0, 0, 1, 0xff];
    for (body, expected) in
        [(oversized, "of 513 MiB is over the limit of 512 MiB"), (garbage, "is not ML-Agents'")]
    {
        let (mut unity, port) = editor();
        std::thread::spawn(move || connect(port).exchange_bytes(body.into()).is_ok());
        let error = serve_until_records(&mut unity, &mut Step::default()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn only_loopback_listens() {
    let (_unity, port) = editor();
    let tables = ["tcp", "tcp6"]
        .map(|table| std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    let listening = tables
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|fields| fields[3] == "0A");
    let addresses: Vec<&str> =
        listening.filter_map(|fields| fields[1].strip_suffix(&format!(":{port:04X}"))).collect();
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    assert_eq!(addresses, ["0100007F", "00000000000000000000000001000000"][..1 + usize::from(has_ipv6)]);
}
