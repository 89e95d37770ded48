//! Everything that is printed. Text from games and files never reaches the terminal as control codes.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use crate::output::{self, Stream};

const MAX_HELD: usize = 200;

static DEBUG: AtomicBool = AtomicBool::new(false);
static QUIET: AtomicBool = AtomicBool::new(false);
static TO_STDERR: AtomicBool = AtomicBool::new(false);
/// The latest log lines, while the dashboard has the screen.
static HELD: Mutex<Option<VecDeque<String>>> = Mutex::new(None);

fn held_lines() -> MutexGuard<'static, Option<VecDeque<String>>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sends the log of all Lanista's crates to the terminal.
pub fn install() {
    _ = tracing::subscriber::set_global_default(subscriber(|| LogWriter));
}

/// Whether to log debug lines too.
pub fn show_debug(show: bool) {
    DEBUG.store(show, Relaxed);
}

/// Leaves the info lines out of the log.
pub fn show_only_problems() {
    QUIET.store(true, Relaxed);
}

/// Whether info lines are logged.
pub fn shows_info() -> bool {
    is_shown(&Level::INFO)
}

/// For commands whose output is a result that may be piped.
pub fn log_to_stderr() {
    TO_STDERR.store(true, Relaxed);
}

/// Keeps log lines off the terminal until [`release`].
pub fn hold() {
    *held_lines() = Some(VecDeque::new());
}

/// The lines that are being kept off the terminal, oldest first.
pub fn held() -> Vec<String> {
    held_lines().iter().flatten().cloned().collect()
}

/// Prints the held lines, and lets later ones through.
pub fn release() {
    let lines = held_lines().take();
    for line in lines.unwrap_or_default() {
        print(&line);
    }
    output::flush();
}

/// Control characters, line breaks among them, become escapes.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\t' {
            line.extend(c.escape_debug());
        } else {
            line.push(c);
        }
    }
    line
}

/// Prints to standard output.
pub fn print(text: &str) {
    let lines: String = text.lines().map(|line| one_line(line) + "\n").collect();
    output::write(Stream::Out, lines.into_bytes());
}

/// Prints a failure to standard error.
pub fn error(message: &str) {
    output::write(Stream::Error, format!("[ERROR] {}\n", one_line(message)).into_bytes());
}

fn subscriber(writer: impl for<'w> MakeWriter<'w> + Send + Sync + 'static) -> impl Subscriber + Send + Sync {
    let lines = tracing_subscriber::fmt::layer().event_format(LogFormat).with_writer(writer);
    // Flags change what is shown after the first lines are logged, so `is_shown` is asked every time.
    let filter = dynamic_filter_fn(|metadata, _| may_show(metadata) && is_shown(metadata.level()))
        .with_callsite_filter(
            |metadata| {
                if may_show(metadata) { Interest::sometimes() } else { Interest::never() }
            },
        );
    tracing_subscriber::registry().with(lines).with(filter)
}

fn may_show(metadata: &Metadata<'_>) -> bool {
    metadata.is_event() && metadata.target().starts_with("lanista") && *metadata.level() <= Level::DEBUG
}

fn is_shown(level: &Level) -> bool {
    match *level {
        Level::DEBUG => DEBUG.load(Relaxed),
        Level::INFO => !QUIET.load(Relaxed),
        _ => true,
    }
}

/// `[LEVEL] message` on one line, with the Python trainer's names for the levels.
struct LogFormat;

impl<S, N> FormatEvent<S, N> for LogFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let level = match *event.metadata().level() {
            Level::WARN => "WARNING",
            level => level.as_str(),
        };
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| message += &format!("{value:?}"));
        writeln!(writer, "[{level}] {}", one_line(&message))
    }
}

/// Takes whole lines to wherever the log goes at the moment.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut *held_lines() {
            Some(held) => {
                held.extend(String::from_utf8_lossy(bytes).lines().map(str::to_owned));
                held.drain(..held.len().saturating_sub(MAX_HELD));
            }
            None if TO_STDERR.load(Relaxed) => output::write(Stream::Error, bytes.to_vec()),
            None => output::write(Stream::Out, bytes.to_vec()),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_of_plain_text_and_other_crates_are_silent() {
        let file = tempfile::NamedTempFile::new().unwrap();
        tracing::subscriber::with_default(subscriber(Mutex::new(file.reopen().unwrap())), || {
            for show in [false, true] {
                show_debug(show);
                tracing::debug!("debugging: {show}");
            }
            show_debug(false);
            tracing::warn!("a\n\u{1b}[2Jb");
            tracing::warn!(target: "h2", "not ours");
        });
        let log = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(log, "[DEBUG] debugging: true\n[WARNING] a\\n\\u{1b}[2Jb\n");
    }
}
