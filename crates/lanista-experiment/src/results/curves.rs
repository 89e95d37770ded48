//! One behaviour's summaries, on their way to an event file.

use std::collections::VecDeque;
use std::path::Path;

use lanista_rl::statistics::Statistics;

use super::events::EventWriter;
use crate::{Result, files};

/// If summaries cannot be written for a long time, the oldest beyond this many are dropped.
const MAX_WAITING: usize = 10_000;

/// Holds summaries until they may be written. A new event file hides what older ones hold after its first step, so
/// none is begun before then.
pub(super) struct CurveLog {
    /// The last step that an event file should already hold.
    step: u64,
    hyperparameters: String,
    waiting: VecDeque<(u64, Statistics)>,
    writer: Option<EventWriter>,
}

impl CurveLog {
    pub fn new(step: u64, hyperparameters: String) -> CurveLog {
        CurveLog { step, hyperparameters, waiting: VecDeque::new(), writer: None }
    }

    pub fn push(&mut self, step: u64, statistics: &Statistics) {
        if self.waiting.len() == MAX_WAITING {
            self.waiting.pop_front();
        }
        self.waiting.push_back((step, statistics.clone()));
    }

    /// Writes what is waiting, into a new event file if there is none in `folder`.
    pub fn flush(&mut self, folder: &Path) -> Result<()> {
        let mut writer = match self.writer.take() {
            Some(writer) if writer.is_in(folder) => writer,
            _ => {
                files::create_folder(folder)?;
                EventWriter::create(folder, self.step, &self.hyperparameters)?
            }
        };
        // A failure may leave half a record, after which nothing can be read, so the writer is not used again.
        while let Some((step, statistics)) = self.waiting.front() {
            writer.add(*step, statistics)?;
            self.step = *step;
            self.waiting.pop_front();
        }
        self.writer = Some(writer);
        Ok(())
    }
}
