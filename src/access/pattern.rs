//! The regular expressions of permissions.
//!
//! As in RabbitMQ they match bytes, anywhere in a name. Shards run them, so the work of one
//! match is bounded: by the pattern's size, by the name's length, and by a count of backtracks.

use fancy_regex::{BytesMode, Expr, Regex, RegexBuilder};

/// For names and routing keys alike.
pub const MAX_NAME_BYTES: usize = 255;
const MAX_TEXT_BYTES: usize = 16 << 10;
/// With counted repeats written out.
const MAX_SIZE: usize = 16 << 10;
/// For one that has to backtrack, and so may go over its parts many times.
const MAX_BACKTRACKING_SIZE: usize = 1 << 10;
const MAX_BACKTRACKS: usize = 4096;

#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: Box<str>,
    matcher: Matcher,
}

#[derive(Clone, Debug)]
enum Matcher {
    Nothing,
    Everything,
    Regex(std::sync::Arc<Regex>),
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        Self::expanded(text, &[])
    }

    /// Each variable, such as `{username}`, stands for its value as plain text.
    pub fn expanded(text: &str, variables: &[(&str, &str)]) -> Result<Self, String> {
        let matcher = match text {
            "" => Matcher::Nothing,
            ".*" | "^.*" => Matcher::Everything,
            _ if text.len() > MAX_TEXT_BYTES => {
                return Err(format!("a pattern may have at most {MAX_TEXT_BYTES} bytes"));
            }
            _ => {
                let regex = compile(&expand(text, variables));
                Matcher::Regex(
                    regex.map_err(|it| format!("invalid pattern '{text}': {it}"))?.into(),
                )
            }
        };
        Ok(Self { text: text.into(), matcher })
    }

    pub fn matches_everything(&self) -> bool {
        matches!(self.matcher, Matcher::Everything)
    }

    /// A name that takes too much work does not match.
    pub fn matches(&self, name: &[u8]) -> bool {
        match &self.matcher {
            Matcher::Nothing => false,
            Matcher::Everything => true,
            Matcher::Regex(_) if name.len() > MAX_NAME_BYTES => false,
            Matcher::Regex(regex) => regex.is_match(name).unwrap_or_else(|_| {
                let (pattern, name) = (&self.text, String::from_utf8_lossy(name));
                tracing::warn!(?pattern, ?name, "a permission backtracks too much, and so refuses");
                false
            }),
        }
    }
}

fn expand(text: &str, variables: &[(&str, &str)]) -> String {
    let replace = |text: String, (variable, value): &(&str, &str)| {
        text.replace(variable, &format!("(?:{})", fancy_regex::escape(value)))
    };
    variables.iter().fold(text.into(), replace)
}

fn compile(text: &str) -> Result<Regex, String> {
    check_pattern_cost(text)?;
    let mut builder = RegexBuilder::new(text);
    builder.bytes_mode(BytesMode::Ascii).backtrack_limit(MAX_BACKTRACKS);
    builder.build().map_err(|error| error.to_string())
}

/// Refuses a regular expression that can run for long without a single backtrack.
pub fn check_pattern_cost(text: &str) -> Result<(), String> {
    let tree = Expr::parse_tree(text).map_err(|error| error.to_string())?.expr;
    if tree.has_descendant_or_self(|part| matches!(part, Expr::SubroutineCall(_))) {
        return Err("recursion is not supported".into());
    }
    let max_size = match tree.has_descendant_or_self(backtracks) {
        true => MAX_BACKTRACKING_SIZE,
        false => MAX_SIZE,
    };
    if size(&tree) > max_size {
        return Err(format!("with its repeats written out it has more than {max_size} parts"));
    }
    Ok(())
}

fn backtracks(part: &Expr) -> bool {
    use Expr::*;
    !matches!(
        part,
        Empty
            | Any { .. }
            | Assertion(_)
            | Literal { .. }
            | LiteralBytes { .. }
            | Concat(_)
            | Alt(_)
            | Group(_)
            | Repeat { .. }
            | Delegate { .. }
    )
}

fn size(part: &Expr) -> usize {
    let inner = part.children_iter().map(size).fold(0, usize::saturating_add).max(1);
    match *part {
        Expr::Repeat { lo, hi: usize::MAX, .. } => inner.saturating_mul(lo.max(1)),
        Expr::Repeat { hi, .. } => inner.saturating_mul(hi),
        _ => inner,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_rabbitmq() {
        for (pattern, name, matches) in [
            ("", "a", false),
            ("b", "abc", true),
            ("^b", "abc", false),
            ("^(amq\\.gen.*|jobs)$", "amq.gen-1", true),
            ("^(?!amq\\.).*", "amq.topic", false),
            ("^(?!amq\\.).*", "jobs", true),
            ("^((?!secret).)*$", &"a".repeat(255), true),
            ("^\\w{1,255}$", "jobs", true),
            ("^größe\\.", "größe.1", true),
            ("^{username}", "ann", false),
        ] {
            let found = Pattern::new(pattern).unwrap().matches(name.as_bytes());
            assert_eq!(found, matches, "{pattern} on {name}");
        }
        assert!(Pattern::new("^a.b$").unwrap().matches(b"a\xffb"));
    }

    #[test]
    fn a_variable_is_plain_text() {
        let variables = [("{username}", "a.*{vhost}"), ("{vhost}", "v")];
        let pattern = Pattern::expanded("^{username}-{vhost}$", &variables).unwrap();
        assert!(pattern.matches(b"a.*{vhost}-v"));
        assert!(!pattern.matches(b"abv-v"));
    }

    #[test]
    fn work_is_bounded() {
        for pattern in ["(", "((?=a)){1000000000}", "((a{100}){100}){100}", "(a\\g<1>?)"] {
            assert!(Pattern::new(pattern).is_err(), "{pattern}");
        }
        for pattern in ["^(a|a?)+$", "^((?=a)a|a)*\\1$"] {
            let name = "a".repeat(254) + "b";
            assert!(!Pattern::new(pattern).unwrap().matches(name.as_bytes()));
        }
    }
}
