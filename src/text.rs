//! Words, sizes and tables, as people type and read them.

use std::fmt;
use std::time::Duration;

/// Why some text was refused, and the part of it that is at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    /// The cause, with the way out where one is known.
    pub why: String,
    /// Two lines: the text around the fault, and marks under the fault.
    pub excerpt: Option<String>,
}

impl Mistake {
    /// A mistake in `part`, which is a slice of `whole`.
    pub(crate) fn within(whole: &str, part: &str, why: String) -> Self {
        let start = part.as_ptr() as usize - whole.as_ptr() as usize;
        let before = &whole[..start];
        let from = before.char_indices().rev().nth(60).map_or(0, |(offset, _)| offset);
        let (before, part) = (printable(&before[from..]), printable(part));
        let marks = " ".repeat(before.chars().count()) + &"^".repeat(part.chars().count().max(1));
        Self { why, excerpt: Some(format!("    {before}{}\n    {marks}", printable(&whole[start..]))) }
    }
}

impl From<String> for Mistake {
    fn from(why: String) -> Self {
        Self { why, excerpt: None }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.why)?;
        self.excerpt.iter().try_for_each(|excerpt| write!(out, "\n{excerpt}"))
    }
}

impl std::error::Error for Mistake {}

/// The start of someone's text, with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    let shown = |letter: char| match letter {
        '\t' => ' ',
        _ if letter.is_control() => char::REPLACEMENT_CHARACTER,
        _ => letter,
    };
    let mut letters = text.chars();
    let start: String = letters.by_ref().take(160).map(shown).collect();
    start + if letters.next().is_some() { "…" } else { "" }
}

/// A word without the case and the joiners that people vary.
fn plain(word: &str) -> impl Iterator<Item = char> {
    word.trim()
        .chars()
        .filter(|letter| !matches!(letter, '_' | '-'))
        .map(|letter| letter.to_ascii_lowercase())
}

/// Whether two words differ only in case and joiners.
pub fn same_word(one: &str, other: &str) -> bool {
    plain(one).eq(plain(other))
}

/// The one of `words` that `typed` most resembles, if any does.
pub fn nearest<'a>(typed: &str, words: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = plain(&printable(typed)).collect();
    let likeness = |word: &str| {
        let word: String = plain(word).collect();
        let part = typed.len().min(word.len()) > 2 && (word.contains(&typed) || typed.contains(&word));
        let spelling = strsim::normalized_damerau_levenshtein(&typed, &word);
        if part { spelling.max(0.6 + spelling / 10.0) } else { spelling }
    };
    let scored = words.into_iter().map(|word| (likeness(word), word));
    scored.filter(|&(score, _)| score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, word)| word)
}

/// The choice that `typed` names, whatever its case. The error calls it a `kind`, and suggests another.
pub fn choose<'a, T>(
    kind: &str,
    typed: &str,
    choices: impl IntoIterator<Item = (&'a str, T)>,
) -> Result<T, String> {
    let mut words = Vec::new();
    for (word, choice) in choices {
        if same_word(word, typed) {
            return Ok(choice);
        }
        words.push(word);
    }
    let advice = match nearest(typed, words.iter().copied()) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("choose from {}", words.join(", ")),
    };
    Err(match typed.trim() {
        "" => format!("the {kind} is missing; {advice}"),
        typed => format!("no {kind} is called `{}`; {advice}", printable(typed)),
    })
}

/// Reads `4096`, `4k`, `4 KiB`, `1.5M` or `inf`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let lower = text.trim().to_ascii_lowercase();
    let refuse = |why: &str| format!("`{}` {why}", printable(text.trim()));
    if matches!(lower.as_str(), "inf" | "infinity" | "max") {
        return Ok(usize::MAX);
    }
    let number = lower.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let shift = match lower[number.len()..].trim_end_matches("bytes") {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return Err(refuse("is not a number such as 512, 4k, 1MiB or inf")),
    };
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return Err(refuse("is not a number such as 512, 4k, 1MiB or inf"));
    }
    let scaled = digits.parse::<u64>().map_err(|_| refuse("has too many digits"))?;
    let (scaled, scale) = (u128::from(scaled) << shift, 10u128.saturating_pow(fraction.len() as u32));
    if scaled % scale != 0 || (shift == 0 && scale > 1) {
        return Err(refuse("is not a whole number"));
    }
    usize::try_from(scaled / scale).map_err(|_| refuse("is too large; write inf for no limit"))
}

/// How many times `bytes` is a multiple of 1024, up to 4, and what is left.
fn exact_unit(bytes: usize) -> (usize, usize) {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(4) };
    (bytes >> (10 * power), power)
}

/// A size as rules write it: `4k`, `4097`, `inf`.
pub fn short_size(bytes: usize) -> String {
    let (number, power) = exact_unit(bytes);
    if bytes == usize::MAX { "inf".into() } else { format!("{number}{}", ["", "k", "m", "g", "t"][power]) }
}

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// An exact size for reading: `4 KiB`, `4097 B`.
pub fn size(bytes: usize) -> String {
    let (number, power) = exact_unit(bytes);
    format!("{number} {}", UNITS[power])
}

/// A rounded size for reading: `4.1 MiB`.
pub fn volume(bytes: u64) -> String {
    match (bytes.max(1).ilog2() as usize / 10).min(4) {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}", bytes as f64 / (1u64 << (10 * power)) as f64, UNITS[power]),
    }
}

/// A rounded time for reading: `12.5 µs`, `3.0 s`.
pub fn time(duration: Duration) -> String {
    let text = format!("{duration:.1?}");
    let number = text.trim_end_matches(char::is_alphabetic);
    format!("{number} {}", &text[number.len()..])
}

/// `1 rank`, `2 ranks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Ascending numbers in runs: `0-3,8`.
pub fn runs(numbers: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(",")
}

/// Lays rows out in columns. A column whose heading starts with `>` is aligned right; an empty one is left out.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let names = headings.iter().map(|heading| heading.trim_start_matches('>').to_string()).collect();
    let rows: Vec<Vec<String>> = [names].into_iter().chain(rows).collect();
    let mut lines = vec![String::new(); rows.len()];
    for (column, heading) in headings.iter().enumerate() {
        if rows[1..].iter().all(|row| row[column].is_empty()) {
            continue;
        }
        let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(rows.iter().map(|row| &row[column])) {
            let right = heading.starts_with('>');
            *line += &if right { format!("  {cell:>width$}") } else { format!("  {cell:width$}") };
        }
    }
    lines
        .iter()
        .map(|line| line.trim_end())
        .filter(|line| !line.is_empty())
        .map(|line| format!("{line}\n"))
        .collect()
}

/// Writes a message to standard error in one piece, so that those of several ranks do not mix.
pub fn say(message: impl fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("tiercoll: {message}\n").as_bytes());
}

/// Says why the job cannot go on. All its ranks may have the same to say, so those after the first hold back for a
/// moment, in which their launcher ends them if rank 0 has spoken.
pub fn say_before_ending(message: impl fmt::Display) {
    if crate::settings::launcher_rank().is_some_and(|rank| rank > 0) {
        std::thread::sleep(Duration::from_secs(5));
    }
    say(message);
}
