//! Rules as text: `allreduce:4k-inf:[2-64]:nodes=2-8:@ring:radix=4#bcast:@host`.

use std::ops::RangeInclusive;

use tiercoll_algorithms::{Algorithm, Collective, Parameters, Plan, Shape};
use tiercoll_kernels::{Element, Kernel, Op};

use super::{Level, MemoryKind, Ranges, Rule, admits};
use crate::text::{Mistake, choose, parse_size, printable, same_word};

/// The most rules in one text, and the most items in one list.
pub(crate) const MOST_RULES: usize = 4096;
const MOST_ITEMS: usize = 64;

/// The part of a rule that is at fault, and why.
type Fault<'a> = (&'a str, String);

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Collectives,
    Bytes,
    Ranks,
    Nodes,
    RanksPerNode,
    Cache,
    Level,
    Type,
    Operation,
    Memory,
    Algorithm,
    Radix,
    Leaders,
    Segment,
    Threshold,
}

const KEYS: [(&str, Field); 15] = [
    ("bytes", Field::Bytes),
    ("ranks", Field::Ranks),
    ("nodes", Field::Nodes),
    ("ranks_per_node", Field::RanksPerNode),
    ("ppn", Field::RanksPerNode),
    ("cache", Field::Cache),
    ("level", Field::Level),
    ("type", Field::Type),
    ("op", Field::Operation),
    ("operation", Field::Operation),
    ("memory", Field::Memory),
    ("radix", Field::Radix),
    ("leaders", Field::Leaders),
    ("segment", Field::Segment),
    ("threshold", Field::Threshold),
];

/// What people may want to match on, though ranks of one call can differ in it.
const UNSHARED: [&str; 7] = ["rank", "count", "datatype", "in_place", "alignment", "contiguous", "host"];

/// Reads rules that are joined by `#` or by line ends.
pub fn parse(text: &str) -> Result<Vec<Rule>, Mistake> {
    let rules = text.split(['#', '\n']).map(str::trim).filter(|rule| !rule.is_empty());
    if rules.clone().nth(MOST_RULES).is_some() {
        return Err(format!("there are more than {MOST_RULES} rules").into());
    }
    rules.map(|text| rule(text).map_err(|(part, why)| Mistake::within(text, part, why))).collect()
}

/// `word` without the `MPI_` that it may start with.
fn bare(word: &str) -> &str {
    let word = word.trim();
    word.split_at_checked(4).filter(|(start, _)| start.eq_ignore_ascii_case("mpi_")).map_or(word, |cut| cut.1)
}

/// The collective that `word` names.
pub fn collective(word: &str) -> Result<Collective, String> {
    let names = Collective::ALL.map(|collective| (collective.name(), collective));
    choose("collective", bare(word), names.into_iter().chain([("broadcast", Collective::Bcast)]))
}

/// The element type that `word` names.
pub fn element(word: &str) -> Result<Element, String> {
    let others = [("int", Element::I32), ("float", Element::F32), ("double", Element::F64)];
    choose(
        "type",
        bare(word),
        Element::ALL.map(|element| (element.name(), element)).into_iter().chain(others),
    )
}

/// The predefined operation that `word` names.
pub fn operation(word: &str) -> Result<Op, String> {
    use Op::*;
    let mpi = [("prod", Product), ("land", LogicalAnd), ("lor", LogicalOr), ("lxor", LogicalXor)];
    let mpi = mpi.into_iter().chain([("band", BitAnd), ("bor", BitOr), ("bxor", BitXor)]);
    choose("operation", bare(word), Op::ALL.map(|op| (op.name(), op)).into_iter().chain(mpi))
}

fn memory(word: &str) -> Result<MemoryKind, String> {
    choose("memory kind", word, MemoryKind::ALL.map(|kind| (kind.name(), kind)))
}

fn algorithm(word: &str) -> Result<Option<Algorithm>, String> {
    if word.parse::<u32>().is_ok() {
        return Err("algorithms go by name, not by number; `tiercoll info` lists them".into());
    }
    let names = Algorithm::ALL.iter().map(|&algorithm| (algorithm.info().name, Some(algorithm)));
    choose("algorithm", word, names.chain([("host", None)]))
}

fn range(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (low, high) = text.split_once(['-', '–']).unwrap_or((text, text));
    if low.is_empty() {
        return Err("a range needs its lower end, as in `0-4k`".into());
    }
    let range = parse_size(low)?..=parse_size(if high.is_empty() { "inf" } else { high })?;
    if range.is_empty() { Err("this range ends before it starts".into()) } else { Ok(range) }
}

/// A range of bytes. One bare number could as well be one of UCC's scores, or part of `1,024`.
fn sizes(text: &str) -> Result<RangeInclusive<usize>, String> {
    match text.parse::<usize>() {
        Ok(number) => Err(format!(
            "`{number}` could be a size or one of UCC's scores: write `{number}-{number}` for the size, \
             and `@host` to switch tiercoll off"
        )),
        Err(_) => range(text),
    }
}

fn list<T>(text: &str, read: fn(&str) -> Result<T, String>) -> Result<Vec<T>, Fault<'_>> {
    let items = text.split(',').map(str::trim);
    if items.clone().nth(MOST_ITEMS).is_some() {
        return Err((text, format!("a list has at most {MOST_ITEMS} items")));
    }
    items.map(|item| read(item).map_err(|why| (item, why))).collect()
}

fn ranges(text: &str, read: fn(&str) -> Result<RangeInclusive<usize>, String>) -> Result<Ranges, Fault<'_>> {
    let padded = |item: &&str| matches!(item.as_bytes(), [b'0', b'0'..=b'9', ..]);
    if let Some(item) = text.split(',').skip(1).find(padded) {
        return Err((item, "a comma separates ranges; write numbers without one".into()));
    }
    list(text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text), read).map(Ranges)
}

fn parameter<T: TryFrom<usize>>(text: &str) -> Result<T, Fault<'_>> {
    let number = parse_size(text).map_err(|why| (text, why))?;
    T::try_from(number).map_err(|_| (text, format!("`{}` is too large", printable(text))))
}

/// Which field `text` is, and its value.
fn classify(text: &str) -> Result<(Field, &str), Fault<'_>> {
    if let Some((key, value)) = text.split_once('=') {
        if UNSHARED.iter().any(|word| word.eq_ignore_ascii_case(key.trim())) {
            let why = "the ranks of one call can differ in this, and all must choose the same algorithm; \
                       rules match bytes, ranks, nodes, ranks_per_node, cache, level, type, op and memory";
            return Err((key, why.into()));
        }
        return Ok((choose("field", key, KEYS).map_err(|why| (key, why))?, value.trim()));
    }
    let first = text.split(',').next().unwrap_or(text);
    Ok(match text.as_bytes()[0] {
        b'@' => (Field::Algorithm, text[1..].trim()),
        b'[' if !text.ends_with(']') => return Err((text, "this `[` has no `]`".into())),
        b'[' => (Field::Ranks, text),
        b'0'..=b'9' | b'-' => (Field::Bytes, text),
        _ if MemoryKind::ALL.iter().any(|kind| same_word(kind.name(), first)) => (Field::Memory, text),
        _ if Algorithm::ALL.iter().any(|algorithm| same_word(algorithm.info().name, text)) => {
            return Err((text, format!("an algorithm starts with `@`: write `@{}`", printable(text))));
        }
        _ => (Field::Collectives, text),
    })
}

fn rule(text: &str) -> Result<Rule, Fault<'_>> {
    let (mut rule, mut target, mut parameters) = (Rule::default(), None, Parameters::default());
    let mut seen: Vec<(Field, &str)> = Vec::new();
    // `inf` is the score with which UCC forces an algorithm, as every rule does here.
    let fields = text.split(':').map(str::trim);
    for part in fields.filter(|part| !part.is_empty() && !part.eq_ignore_ascii_case("inf")) {
        let (field, value) = classify(part)?;
        match field {
            Field::Collectives => rule.collectives = list(value, collective)?,
            Field::Bytes => rule.bytes = ranges(value, if value == part { sizes } else { range })?,
            Field::Ranks => rule.ranks = ranges(value, range)?,
            Field::Nodes => rule.nodes = ranges(value, range)?,
            Field::RanksPerNode => rule.ranks_per_node = ranges(value, range)?,
            Field::Cache => {
                let kinds = [("shared", true), ("split", false)];
                rule.shared_cache = Some(choose("cache", value, kinds).map_err(|why| (value, why))?);
            }
            Field::Level => {
                let levels = Level::ALL.map(|level| (level.name(), level));
                rule.level = Some(choose("level", value, levels).map_err(|why| (value, why))?);
            }
            Field::Type => rule.elements = list(value, element)?,
            Field::Operation => rule.operations = list(value, operation)?,
            Field::Memory => rule.memory = list(value, memory)?,
            Field::Algorithm => target = algorithm(value).map_err(|why| (value, why))?,
            Field::Radix => parameters.radix = parameter(value)?,
            Field::Leaders => parameters.leaders = parameter(value)?,
            Field::Segment => parameters.segment = parameter(value)?,
            Field::Threshold => parameters.threshold = parameter(value)?,
        }
        if let Some((_, earlier)) = seen.iter().find(|(other, _)| *other == field) {
            let earlier = printable(earlier);
            return Err((
                part,
                format!("the rule already has `{earlier}`; rules are joined by `#`, lists by `,`"),
            ));
        }
        seen.push((field, part));
    }
    let place = |fields: &[Field]| seen.iter().find(|(field, _)| fields.contains(field)).map(|found| found.1);
    let Some(name) = place(&[Field::Algorithm]) else {
        return Err((text, "a rule needs an algorithm, such as `@tree`, or `@host`".into()));
    };
    if target.is_none()
        && let Some(part) = place(&[Field::Radix, Field::Leaders, Field::Segment, Field::Threshold])
    {
        return Err((part, "`@host` takes no parameters: the MPI tunes its own collectives".into()));
    }
    rule.plan = target.map(|algorithm| Plan { algorithm, parameters });
    let typed = place(&[Field::Type, Field::Operation]).unwrap_or(text);
    check(&rule, name, place(&[Field::Bytes]).unwrap_or(text), typed)?;
    Ok(rule)
}

/// Refuses a rule whose fields do not go together. The texts are where its algorithm, size and type stand.
fn check<'a>(rule: &Rule, name: &'a str, size: &'a str, typed: &'a str) -> Result<(), Fault<'a>> {
    if let Some(&collective) = rule.collectives.iter().find(|&&collective| !rule.is_about(collective)) {
        return Err(if !collective.has_size() && !rule.bytes.is_all() {
            let why = "its ranks do not know each other's sizes; `threshold=` decides block by block";
            (size, format!("{collective} takes no size range, because {why}"))
        } else if !collective.reduces() && rule.is_typed() {
            let why = "its ranks may describe the same bytes by different types";
            (typed, format!("{collective} takes no type or operation, because {why}"))
        } else {
            let all = Algorithm::ALL.iter().map(|algorithm| algorithm.info());
            let able: Vec<_> =
                all.filter(|info| info.collectives.contains(&collective)).map(|info| info.name).collect();
            (name, format!("`{}` does no {collective}; these do: {}", printable(name), able.join(", ")))
        });
    }
    if !Collective::ALL.into_iter().any(|collective| rule.is_about(collective)) {
        return Err((name, "this algorithm does no collective that the rest of the rule can match".into()));
    }
    if let Some((level, plan)) = rule.level.zip(rule.plan) {
        let nodes = if level == Level::Node { 1 } else { 2 };
        let shape = Shape {
            ranks: 2 * nodes,
            nodes,
            ranks_per_node: 2,
            blocked: true,
            single_copy: true,
            shared_cache: true,
        };
        if (plan.algorithm.info().limits)(&shape).is_none() {
            return Err((name, format!("this algorithm does not work at the {} level", level.name())));
        }
    }
    let defined = |element| {
        Op::ALL.into_iter().any(|op| admits(&rule.operations, op) && Kernel::find(element, op).is_some())
    };
    if !Element::ALL.into_iter().any(|element| admits(&rule.elements, element) && defined(element)) {
        return Err((typed, "MPI does not define this operation on this type".into()));
    }
    Ok(())
}
