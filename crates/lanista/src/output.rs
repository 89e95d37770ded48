//! Writes to standard output and error on a thread of its own, so that a reader who stalls cannot hold up a save.
//!
//! `mpirun` stops reading once it has been told to end a job, and so does a Windows console while text is selected.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{RecvTimeoutError, Sender, SyncSender, TrySendError, channel, sync_channel};
use std::time::Duration;

use crate::stop;

/// A run waits for the reader when this many writes are ahead of it, unless it has been told to stop.
const BACKLOG: usize = 10_000;
const PATIENCE: Duration = Duration::from_millis(20);
/// How long a program that has been told to stop waits for its last lines to be read.
const LAST_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Error,
}

enum Message {
    Write(Stream, Vec<u8>),
    /// It is dropped when everything before it has been written.
    Mark(Sender<()>),
}

static QUEUE: LazyLock<SyncSender<Message>> = LazyLock::new(|| {
    let (queue, messages) = sync_channel(BACKLOG);
    std::thread::spawn(|| {
        for message in messages {
            // A closed pipe or terminal must not end a run, so failures are ignored.
            match message {
                Message::Write(Stream::Out, bytes) => _ = io::stdout().write_all(&bytes),
                Message::Write(Stream::Error, bytes) => _ = io::stderr().write_all(&bytes),
                Message::Mark(mark) => drop(mark),
            }
        }
    });
    queue
});

/// Queues whole lines.
pub fn write(stream: Stream, bytes: Vec<u8>) {
    send(Message::Write(stream, bytes));
}

/// Waits until everything so far has been written.
pub fn flush() {
    let (mark, written) = channel();
    send(Message::Mark(mark));
    while written.recv_timeout(LAST_WAIT) == Err(RecvTimeoutError::Timeout) && !stop::is_requested() {}
}

fn send(mut message: Message) {
    while let Err(TrySendError::Full(returned)) = QUEUE.try_send(message) {
        if stop::is_requested() {
            return;
        }
        message = returned;
        std::thread::sleep(PATIENCE);
    }
}
