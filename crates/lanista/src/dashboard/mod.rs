//! The live view of a run in a terminal.

mod board;
mod draw;

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use lanista_rl::Run;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};

pub use self::board::{Board, number};
use crate::game::Game;
use crate::{console, stop};

const FRAME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Save,
}

/// Has the terminal until it is dropped, which restores it and prints the log.
pub struct Screen {
    terminal: DefaultTerminal,
    drawn: Option<Instant>,
}

impl Screen {
    /// `None` if input or output is not a terminal that can show it.
    pub fn open() -> Option<Screen> {
        let is_able = std::io::stdout().is_terminal()
            && std::io::stdin().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let terminal = is_able.then(ratatui::try_init)?.inspect_err(|_| drop(ratatui::try_restore())).ok()?;
        console::hold();
        Some(Screen { terminal, drawn: None })
    }

    /// Redraws and reads the keyboard, a few times a second. A terminal that fails does not end the run.
    pub fn refresh(&mut self, board: &mut Board, run: &Run, game: &dyn Game) -> Option<Key> {
        if self.drawn.is_some_and(|drawn| drawn.elapsed() < FRAME) || stop::is_requested() {
            return None;
        }
        board.observe(run, game);
        _ = self.terminal.draw(|frame| draw::draw(frame, board, &console::held()));
        self.drawn = Some(Instant::now());
        let mut pressed = None;
        while event::poll(Duration::ZERO).ok()? {
            let Event::Key(key) = event::read().ok()? else { continue };
            match key.code {
                _ if key.kind != KeyEventKind::Press => {}
                KeyCode::Char('s' | 'S') => pressed = Some(Key::Save),
                KeyCode::Char('q' | 'Q') => stop::request(),
                // In raw mode Ctrl-C is a key like any other.
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => stop::request(),
                _ => {}
            }
        }
        pressed
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = self.terminal.show_cursor().and(ratatui::try_restore());
        console::release();
    }
}
