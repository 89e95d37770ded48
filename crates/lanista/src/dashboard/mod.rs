//! The live view of a run in a terminal.

mod board;
mod draw;
mod job;

use std::io::{IsTerminal, stdin, stdout};
use std::time::{Duration, Instant};

use lanista_experiment::train::{Game, Observer, Request};
use lanista_rl::Run;
use lanista_rl::rollout::Totals;
use lanista_rl::run::{self, Summary};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{LeaveAlternateScreen, disable_raw_mode};

use self::board::Board;
pub use self::board::number;
use crate::{console, output, stop};

const FRAME: Duration = Duration::from_millis(250);

/// Has the terminal whenever the run is in the foreground. Stopping or dropping it restores the terminal and prints the log.
pub struct Dashboard {
    board: Board,
    /// `None` in the background, where plain lines are printed instead.
    terminal: Option<DefaultTerminal>,
    refreshed: Option<Instant>,
}

impl run::Observer for Dashboard {
    fn summary(&mut self, summary: &Summary<'_>) {
        self.board.summarize(summary.behavior.name(), &summary.statistics);
    }

    fn episode(&mut self, behavior: &str, totals: Totals) {
        self.board.episode(behavior, totals.reward + totals.group_reward);
    }
}

impl Observer for Dashboard {
    /// Redraws and reads the keyboard, a few times a second. A terminal that fails does not end the run.
    fn tick(&mut self, run: &Run, game: &dyn Game) -> Option<Request> {
        if self.refreshed.is_some_and(|refreshed| refreshed.elapsed() < FRAME) || stop::is_requested() {
            return None;
        }
        self.refreshed = Some(Instant::now());
        self.board.observe(run, game);
        if job::is_in_background() {
            self.give_terminal_back();
        } else if self.terminal.is_none() {
            self.terminal = take_terminal();
        }
        let progress = self.board.take_progress();
        let Some(terminal) = &mut self.terminal else {
            console::print(&progress);
            return None;
        };
        _ = terminal.draw(|frame| draw::draw(frame, &self.board, &console::held()));
        self.read_keys()
    }

    fn stopped(&mut self, run: &Run, game: &dyn Game) {
        self.board.observe(run, game);
        self.give_terminal_back();
        console::print(&self.board.summary());
    }
}

impl Dashboard {
    /// `None` if input or output is not a terminal that can show it, or the run was started in the background.
    /// The terminal is taken at the first frame.
    pub fn new(run_id: &str) -> Option<Dashboard> {
        let is_able = stdout().is_terminal()
            && stdin().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        (is_able && !job::is_in_background()).then(|| Dashboard {
            board: Board::new(run_id),
            terminal: None,
            refreshed: None,
        })
    }

    fn read_keys(&mut self) -> Option<Request> {
        let mut pressed = None;
        while !job::is_in_background() && event::poll(Duration::ZERO).ok()? {
            let Event::Key(key) = event::read().ok()? else { continue };
            let with_control = key.modifiers.contains(KeyModifiers::CONTROL);
            match key.code {
                _ if key.kind != KeyEventKind::Press => {}
                KeyCode::Char('s' | 'S') => pressed = Some(Request::Save),
                KeyCode::Char('q' | 'Q') => stop::request(),
                // In raw mode Ctrl-C and Ctrl-Z are keys like any other.
                KeyCode::Char('c') if with_control => stop::request(),
                KeyCode::Char('z') if with_control && cfg!(unix) => {
                    self.give_terminal_back();
                    job::suspend();
                    break;
                }
                _ => {}
            }
        }
        pressed
    }

    fn give_terminal_back(&mut self) {
        let Some(mut terminal) = self.terminal.take() else { return };
        _ = terminal.show_cursor();
        _ = execute!(stdout(), LeaveAlternateScreen);
        // In the background, the shell has already set the mode that it wants.
        if !job::is_in_background() {
            _ = disable_raw_mode();
        }
        console::release();
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        self.give_terminal_back();
    }
}

fn take_terminal() -> Option<DefaultTerminal> {
    output::flush();
    // If the terminal was lost while in raw mode, crossterm believes that it still is, and would not set it.
    _ = disable_raw_mode();
    let Ok(terminal) = ratatui::try_init() else {
        _ = ratatui::try_restore();
        return None;
    };
    console::hold();
    Some(terminal)
}
