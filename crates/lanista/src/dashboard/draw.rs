//! Lays the dashboard out for any size of terminal.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{
    Axis, Block, BorderType, Chart, Dataset, GraphType, LineGauge, Paragraph, Sparkline, Wrap,
};

use super::board::{Board, Panel, clock, number};

const COLORS: [Color; 6] =
    [Color::Cyan, Color::Green, Color::Yellow, Color::Magenta, Color::LightBlue, Color::LightRed];
/// The game is called the limit above this share of the time.
const GAME_BOUND: f64 = 0.6;
const PANEL_WIDTH: u16 = 40;
const PANEL_HEIGHT: u16 = 5;

pub fn draw(frame: &mut Frame<'_>, board: &Board, log: &[String]) {
    let crowded = board.panels.len() > 2 && frame.area().height < 30;
    let log_lines = if crowded { 1 } else { (frame.area().height / 8).min(6) };
    let lessons = u16::from(!board.lessons.is_empty());
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(lessons),
        Constraint::Length(2),
        Constraint::Length(log_lines),
    ];
    let [header, body, lesson_area, time, log_area] = Layout::vertical(heights).areas(frame.area());

    let elapsed = clock(board.started.elapsed().as_secs_f64());
    frame.render_widget(
        Line::from_iter([" Lanista ".bold().reversed(), format!(" {}  {elapsed}", board.run_id).into()]),
        header,
    );
    frame.render_widget(
        Line::from_iter(["s".bold(), " save now  ".into(), "q".bold(), " save and quit ".into()])
            .right_aligned(),
        header,
    );
    if board.panels.is_empty() {
        draw_waiting(frame, body, board.awaited.unwrap_or("Waiting for an agent to ask for a decision"));
    } else {
        draw_panels(frame, body, &board.panels);
    }
    frame.render_widget(Line::from_iter([" Lesson  ".bold(), board.lessons.join("   ").into()]), lesson_area);
    frame.render_widget(Paragraph::new(time_lines(board)), time);
    draw_log(frame, log_area, log);
}

fn draw_waiting(frame: &mut Frame<'_>, area: Rect, awaited: &str) {
    let block = Block::bordered().border_type(BorderType::Rounded);
    let middle = block.inner(area).centered_vertically(Constraint::Length(1));
    frame.render_widget(block, area);
    frame.render_widget(Line::from(awaited).bold().cyan().centered(), middle);
}

fn draw_panels(frame: &mut Frame<'_>, area: Rect, panels: &[Panel]) {
    let count = panels.len() as u16;
    // The fewest columns that leave each panel about three times as wide as high, in cells.
    let most = (area.width / PANEL_WIDTH).clamp(1, count);
    let columns = (1..most)
        .find(|&columns| area.width / columns <= 6 * (area.height / count.div_ceil(columns)))
        .unwrap_or(most);
    let rows = count.div_ceil(columns).min((area.height / PANEL_HEIGHT).max(1));
    let split = |parts: u16| vec![Constraint::Fill(1); parts.into()];
    let row_areas = Layout::vertical(split(rows)).split(area);
    let cells = row_areas.iter().flat_map(|&row| Layout::horizontal(split(columns)).split(row).to_vec());
    for ((panel, cell), &color) in panels.iter().zip(cells).zip(COLORS.iter().cycle()) {
        draw_panel(frame, cell, panel, color);
    }
    if let Some(hidden @ 1..) = count.checked_sub(rows * columns) {
        let last_line = Rect { y: area.bottom().saturating_sub(1), height: area.height.min(1), ..area };
        frame.render_widget(
            Line::from(format!(" {hidden} more in a larger window ")).reversed().right_aligned(),
            last_line,
        );
    }
}

fn draw_panel(frame: &mut Frame<'_>, area: Rect, panel: &Panel, color: Color) {
    let reward = panel.curve.last().map_or("-".into(), |&(_, reward)| number(reward));
    let reward = Line::from_iter([" reward ".into(), reward.bold().fg(color), " ".into()]).right_aligned();
    let name: String =
        panel.title().chars().take(usize::from(area.width).saturating_sub(reward.width() + 5)).collect();
    let mut losses = String::new();
    for part in panel.losses.iter().map(|(label, value)| format!(" {label} {} ", number(*value))) {
        if losses.len() + part.len() + 2 <= area.width.into() {
            losses += &part;
        }
    }
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .title(format!(" {name} ").bold())
        .title(reward)
        .title_bottom(losses);
    let [progress, facts, chart] =
        Layout::vertical([Constraint::Length(1), Constraint::Length(1), Constraint::Fill(1)])
            .areas(block.inner(area));
    frame.render_widget(block, area);

    let done = (panel.step as f64 / panel.max_steps.max(1) as f64).min(1.0);
    let label =
        format!("{:>3.0}% {} of {}", (100.0 * done).floor(), count(panel.step), count(panel.max_steps));
    let gauge = LineGauge::default()
        .ratio(done)
        .label(label)
        .filled_symbol("━")
        .filled_style(color)
        .unfilled_style(Color::DarkGray);
    frame.render_widget(gauge, progress);
    let left = match panel.max_steps.checked_sub(panel.step) {
        Some(steps) if panel.steps_per_second > 0.0 => {
            format!("  {} left", clock(steps as f64 / panel.steps_per_second))
        }
        Some(_) => String::new(),
        None => "  done".to_owned(),
    };
    let elo = panel.elo.map_or(String::new(), |elo| format!("  ELO {elo:.0}"));
    frame.render_widget(
        Line::from(format!(" {} steps/s{left}{elo}", count(panel.steps_per_second as u64))),
        facts,
    );
    draw_curve(frame, chart, &panel.curve, color);
}

fn count(value: u64) -> String {
    if value < 10_000 { value.to_string() } else { number(value as f64) }
}

fn draw_curve(frame: &mut Frame<'_>, area: Rect, curve: &[(f64, f64)], color: Color) {
    let [first, .., last] = curve else {
        return frame.render_widget(Line::from(" The reward curve starts once episodes end.").dim(), area);
    };
    let (low, high) =
        curve.iter().fold((f64::MAX, f64::MIN), |(low, high), &(_, y)| (low.min(y), high.max(y)));
    let high = high.max(low + 1e-3);
    if area.height < 5 {
        let at = |column: u16| {
            curve[usize::from(column) * (curve.len() - 1) / usize::from(area.width.max(2) - 1)].1
        };
        let bars = (0..area.width).map(|column| (100.0 + 900.0 * (at(column) - low) / (high - low)) as u64);
        return frame
            .render_widget(Sparkline::default().data(bars.collect::<Vec<_>>()).max(1000).style(color), area);
    }
    let axis = |bounds: [f64; 2], labels: Vec<String>| {
        Axis::default().bounds(bounds).labels(labels).style(Style::new().dim())
    };
    let line =
        Dataset::default().marker(Marker::Braille).graph_type(GraphType::Line).style(color).data(curve);
    let steps = axis([first.0, last.0], vec![count(first.0 as u64), count(last.0 as u64)]);
    frame.render_widget(
        Chart::new(vec![line])
            .x_axis(steps)
            .y_axis(axis([low, high], [low, f64::midpoint(low, high), high].map(number).into())),
        area,
    );
}

fn time_lines(board: &Board) -> Vec<Line<'static>> {
    if let Some(awaited) = board.awaited {
        // Without panels, the middle of the screen says so already.
        if board.panels.is_empty() {
            return Vec::new();
        }
        return vec![Line::from(format!(" {awaited}")).bold().cyan()];
    }
    let Some(shares) = board.time_shares() else { return Vec::new() };
    let parts = ["game", "acting", "learning", "saving"].into_iter().zip(shares).zip(COLORS);
    let spans = parts.flat_map(|((name, share), color)| {
        [Span::from(format!("{name} ")), format!("{:.0}%   ", 100.0 * share).bold().fg(color)]
    });
    let mut lines = vec![Line::from_iter([" Time    ".bold()].into_iter().chain(spans))];
    if let Some(advice) = board.advice
        && shares[0] > GAME_BOUND
    {
        lines.push(Line::from(format!(" The game is the limit: {advice}.")).yellow());
    }
    lines
}

/// The latest lines. A warning among them is shown whole if it can be, since it says what to change.
fn draw_log(frame: &mut Frame<'_>, area: Rect, log: &[String]) {
    let latest = &log[log.len().saturating_sub(area.height.into())..];
    if let Some(warning) = latest.iter().rfind(|line| line.starts_with("[WARNING]")) {
        return frame
            .render_widget(Paragraph::new(warning.as_str()).wrap(Wrap { trim: true }).yellow(), area);
    }
    frame.render_widget(
        Paragraph::new(latest.iter().map(|line| Line::from(line.as_str())).collect::<Vec<_>>()).dim(),
        area,
    );
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    fn render(behaviors: usize, width: u16, height: u16) -> String {
        let mut board = Board::new("run");
        board.awaited = Some("Press Play in the Unity Editor");
        board.lessons = vec!["wall: High".into()];
        for number in 0..behaviors {
            board.episode(&format!("Walker{number}\u{1b}"), 1.0);
        }
        for panel in &mut board.panels {
            panel.step = 250_000;
            panel.max_steps = 1_000_000;
            panel.steps_per_second = 12_500.0;
            panel.elo = Some(1234.0);
            panel.curve = vec![(0.0, -3.0), (1e5, 2.0), (2.5e5, 7.5)];
            panel.losses = vec![("policy", 0.0251), ("value", 12.34)];
        }
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw(frame, &board, &["[INFO] Listening".into()])).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn every_behaviour_shows_all_its_figures_at_both_usual_sizes() {
        for (behaviors, width, height) in [(1, 80, 24), (1, 200, 50), (6, 80, 24), (6, 200, 50)] {
            let screen = render(behaviors, width, height);
            for figure in [
                "\\u{1b}",
                "reward 7.50",
                "25% 250k of 1.00M",
                "12.5k steps/s  1m00s left  ELO 1234",
                "policy 0.025  value 12.3",
            ] {
                assert_eq!(screen.matches(figure).count(), behaviors, "{figure} in\n{screen}");
            }
            assert!(screen.contains("wall: High") && screen.contains("Press Play"));
        }
    }

    #[test]
    fn it_says_what_it_waits_for_and_what_does_not_fit() {
        assert!(render(0, 80, 24).contains("Press Play in the Unity Editor"));
        assert!(render(9, 80, 24).contains("3 more"));
        for size in 1..12 {
            assert_eq!(render(3, size, size).lines().count(), usize::from(size));
        }
    }
}
