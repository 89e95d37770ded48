//! Everything that is printed. Text from games and files never reaches the terminal as control codes.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::lock;

const MAX_HELD: usize = 200;

static DEBUG: AtomicBool = AtomicBool::new(false);
static QUIET: AtomicBool = AtomicBool::new(false);
static TO_STDERR: AtomicBool = AtomicBool::new(false);
/// The latest log lines, while the dashboard has the screen.
static HELD: Mutex<Option<VecDeque<String>>> = Mutex::new(None);

pub fn install() {
    _ = tracing::subscriber::set_global_default(Log);
}

pub fn show_debug(show: bool) {
    DEBUG.store(show, Relaxed);
}

pub fn show_only_problems() {
    QUIET.store(true, Relaxed);
}

/// For commands whose output is a result that may be piped.
pub fn log_to_stderr() {
    TO_STDERR.store(true, Relaxed);
}

/// Keeps log lines off the terminal until [`release`].
pub fn hold() {
    *lock(&HELD) = Some(VecDeque::new());
}

pub fn held() -> Vec<String> {
    lock(&HELD).iter().flatten().cloned().collect()
}

pub fn release() {
    let lines = lock(&HELD).take();
    lines.into_iter().flatten().for_each(|line| print(&line));
}

/// Control characters, line breaks among them, become escapes.
pub fn one_line(text: &str) -> String {
    text.chars()
        .flat_map(|c| if c.is_control() && c != '\t' { c.escape_debug().collect() } else { vec![c] })
        .collect()
}

/// A closed pipe or terminal must not end a run, so failures are ignored.
pub fn print(text: &str) {
    let lines: String = text.lines().map(|line| one_line(line) + "\n").collect();
    _ = std::io::stdout().write_all(lines.as_bytes());
}

pub fn error(message: &str) {
    _ = writeln!(std::io::stderr(), "[ERROR] {}", one_line(message));
}

struct Log;

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("lanista") && *metadata.level() <= Level::DEBUG
    }

    fn event(&self, event: &Event<'_>) {
        let level = match *event.metadata().level() {
            Level::DEBUG if !DEBUG.load(Relaxed) => return,
            Level::INFO if QUIET.load(Relaxed) => return,
            Level::WARN => "WARNING",
            level => level.as_str(),
        };
        let mut line = format!("[{level}] ");
        event.record(&mut |_: &tracing::field::Field, message: &dyn std::fmt::Debug| {
            line += &one_line(&format!("{message:?}"))
        });
        match &mut *lock(&HELD) {
            Some(held) => {
                held.push_back(line);
                held.drain(..held.len().saturating_sub(MAX_HELD));
            }
            None if TO_STDERR.load(Relaxed) => drop(writeln!(std::io::stderr(), "{line}")),
            None => print(&line),
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
