//! What is wrong or doubtful in a file, and on which line.

use std::cell::RefCell;

/// Something wrong or doubtful on a line of the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    /// Counted from one.
    pub line: usize,
    /// The cause and its remedy.
    pub message: String,
}

impl Problem {
    pub(super) fn at(line: usize, message: impl Into<String>) -> Problem {
        Problem { line, message: message.into() }
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for Problem {}

/// Gathers the problems that do not stop a file from loading.
#[derive(Default)]
pub struct Warnings(RefCell<Vec<Problem>>);

impl Warnings {
    pub fn add(&self, line: usize, message: impl Into<String>) {
        self.0.borrow_mut().push(Problem::at(line, message));
    }

    /// Each once, although `default_settings` is read again for every behaviour.
    pub fn into_sorted(self) -> Vec<Problem> {
        let mut warnings = self.0.into_inner();
        warnings.sort();
        warnings.dedup();
        warnings
    }
}
