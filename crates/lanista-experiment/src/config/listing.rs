//! Settings in the layout that `mlagents-learn` prints.

use lanista_rl::settings::Settings;
use serde_json::Value;

/// One indented line for each setting, as the console and TensorBoard show them.
pub fn listing(settings: &Settings) -> String {
    lines(&serde_json::to_value(settings).unwrap_or_default(), 0)
}

fn lines(group: &Value, depth: usize) -> String {
    let line = |(key, value): (&String, &Value)| {
        let text = match value {
            Value::Object(_) => format!("\n{}", lines(value, depth + 1)),
            Value::Null => "None\n".to_owned(),
            Value::Bool(true) => "True\n".to_owned(),
            Value::Bool(false) => "False\n".to_owned(),
            Value::String(text) if text.contains(char::is_control) => format!("{}\n", text.escape_debug()),
            Value::String(text) => format!("{text}\n"),
            other => format!("{other}\n"),
        };
        format!("\t{}{key}:\t{text}", "  ".repeat(depth))
    };
    group.as_object().into_iter().flatten().map(line).collect()
}
