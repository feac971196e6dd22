//! Writes results: tables and sentences for people, or JSON for scripts.

use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, Write};

use bytesize::ByteSize;
use console::{Alignment, measure_text_width, pad_str};
use serde_json::Value;

use super::failure::{Kind, Result};

/// A longer cell overruns its column, so that it does not widen every row.
const MAX_COLUMN_WIDTH: usize = 60;

/// A heading, and a field with dots between the names of nested ones.
pub type Column<'a> = (&'a str, &'a str);

#[derive(Clone, Copy)]
pub struct Printer {
    pub is_json: bool,
}

impl Printer {
    /// Prints `value` for a script, unless it is null, or `sentence` for a person.
    pub fn result(self, value: &Value, sentence: impl Display) -> Result {
        match self.is_json {
            true if value.is_null() => Ok(()),
            true => write(json(value) + "\n"),
            false => write(escape(sentence.to_string()) + "\n"),
        }
    }

    /// Prints `value` for a script, or a line for each of `facts`.
    pub fn facts(self, value: &Value, facts: Vec<(String, String)>) -> Result {
        if self.is_json {
            return self.result(value, "");
        }
        let width = facts.iter().map(|(name, _)| measure_text_width(name)).max().unwrap_or(0);
        let line = |(name, fact): &(String, String)| {
            format!("{}  {fact}\n", pad_str(name, width, Alignment::Left, None))
        };
        write(facts.iter().map(line).collect::<String>())
    }

    /// Prints every field of one thing.
    pub fn details(self, value: &Value) -> Result {
        let mut facts = Vec::new();
        flatten("", value, &mut facts);
        self.facts(value, facts)
    }

    /// `plural` names the rows, for when there are none.
    pub fn table<'a>(self, plural: &'a str, columns: &'a [Column<'a>]) -> Table<'a> {
        Table { is_json: self.is_json, plural, columns, widths: vec![0; columns.len()], rows: 0 }
    }
}

/// Printed a page at a time, so that a long list needs little memory.
pub struct Table<'a> {
    is_json: bool,
    plural: &'a str,
    columns: &'a [Column<'a>],
    widths: Vec<usize>,
    pub rows: usize,
}

impl Table<'_> {
    pub fn add(&mut self, page: &[Value]) -> Result {
        let text = if self.is_json { self.as_json(page) } else { self.as_lines(page) };
        self.rows += page.len();
        write(text)
    }

    pub fn finish(self) -> Result {
        match (self.is_json, self.rows) {
            (true, 0) => return write("[]\n"),
            (true, _) => return write("\n]\n"),
            (false, 0) => note(format_args!("No {}.", self.plural)),
            (false, _) => {}
        }
        Ok(())
    }

    pub fn finish_with(mut self, page: &[Value]) -> Result {
        self.add(page).and_then(|()| self.finish())
    }

    fn as_json(&self, page: &[Value]) -> String {
        let lead = |number| if number == 0 { "[\n" } else { ",\n" };
        (self.rows..).zip(page).map(|(number, row)| lead(number).to_owned() + &json(row)).collect()
    }

    fn as_lines(&mut self, page: &[Value]) -> String {
        let mut lines: Vec<Vec<String>> = Vec::new();
        if self.rows == 0 && !page.is_empty() {
            lines.push(self.columns.iter().map(|(heading, _)| heading.to_uppercase()).collect());
        }
        let cells =
            |row| self.columns.iter().map(|(_, name)| cell(name, field(row, name))).collect();
        lines.extend(page.iter().map(cells));
        for (column, cell) in lines.iter().flat_map(|line| line.iter().enumerate()) {
            let width = measure_text_width(cell).min(MAX_COLUMN_WIDTH);
            self.widths[column] = self.widths[column].max(width);
        }
        let padded = |(cell, &width): (&String, _)| {
            pad_str(cell, width, Alignment::Left, None).into_owned() + "  "
        };
        let line = |cells: &Vec<String>| {
            cells.iter().zip(&self.widths).map(padded).collect::<String>().trim_end().to_owned()
                + "\n"
        };
        lines.iter().map(line).collect()
    }
}

pub fn field<'a>(row: &'a Value, name: &str) -> &'a Value {
    name.split('.').fold(row, |within, part| &within[part])
}

/// The value of the field called `name`, on one line.
pub fn cell(name: &str, value: &Value) -> String {
    let inner = |value| cell("", value);
    match value {
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        Value::Number(number) => match (number.as_u64(), number.as_f64()) {
            (Some(bytes), _) if name.ends_with("_bytes") => ByteSize(bytes).to_string(),
            (_, Some(share)) if name == "load" => format!("{:.0}%", share * 100.0),
            (_, Some(rate)) if name.ends_with(".rate") => format!("{rate:.1}"),
            _ => number.to_string(),
        },
        Value::String(text) if text.is_empty() => "\"\"".to_owned(),
        Value::String(text) => escape(text),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(inner).collect::<Vec<_>>().join(",")
        }
        Value::Object(fields) if !fields.is_empty() => {
            let pair = |(key, value)| format!("{}={}", escape(key), inner(value));
            fields.iter().map(pair).collect::<Vec<_>>().join(" ")
        }
        _ => "-".to_owned(),
    }
}

fn flatten(name: &str, value: &Value, facts: &mut Vec<(String, String)>) {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().for_each(|(key, value)| {
            flatten(
                &if name.is_empty() { key.clone() } else { format!("{name}.{key}") },
                value,
                facts,
            );
        }),
        None => facts.push((escape(name), cell(name, value))),
    }
}

/// Whether a terminal would act on it, or reorder the text around it.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Any bytes as one line that a terminal only displays.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match is_active(character) {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

pub fn json(value: &Value) -> String {
    inert_json(&value.to_string())
}

/// JSON escapes the controls below the space by itself; this escapes the others too.
pub fn inert_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        match character > ' ' && is_active(character) {
            true => write!(text, "\\u{:04x}", u32::from(character)).expect("a string takes all"),
            false => text.push(character),
        }
    }
    text
}

/// "1 queue", "2 queues".
pub fn counted(count: u64, noun: &str) -> String {
    let count_text = indicatif::HumanCount(count);
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{count_text} {stem}ies"),
        None => format!("{count_text} {noun}s"),
    }
}

/// Returns once the kernel has the bytes.
pub fn write(bytes: impl AsRef<[u8]>) -> Result {
    let mut output = io::stdout().lock();
    output.write_all(bytes.as_ref()).and_then(|()| output.flush()).map_err(|cause| {
        let kind =
            if cause.kind() == ErrorKind::BrokenPipe { Kind::OutputClosed } else { Kind::Other };
        kind.because(cause).during("cannot write the output")
    })
}

/// Writes a line to standard error, if anything still reads that.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_a_terminal_would_act_on_is_escaped() {
        let bytes = ["é\\ \x1b[2J\n\u{9b}\u{202e}".as_bytes(), b"\xff"].concat();
        assert_eq!(escape(bytes), r"é\ \u{1b}[2J\n\u{9b}\u{202e}\xff");
    }

    proptest! {
        #[test]
        fn json_is_inert_and_means_the_same(text in "[\0-\u{a0}\u{2020}-\u{2070}]*") {
            let written = json(&text.as_str().into());
            prop_assert!(!written.contains(is_active));
            prop_assert_eq!(serde_json::from_str::<String>(&written).unwrap(), text);
        }
    }
}
