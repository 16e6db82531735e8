//! Rules as text: `allreduce:4k-inf:[2-64]:nodes=2-8:@ring:radix=4#bcast:@host`.

use std::ops::RangeInclusive;

use tiercoll_algorithms::{Algorithm, Collective, Parameters, Plan};

use super::Rule;

/// Reads rules that are joined by `#`.
pub fn parse(text: &str) -> Result<Vec<Rule>, String> {
    text.to_lowercase().split('#').map(str::trim).filter(|rule| !rule.is_empty()).map(rule).collect()
}

fn rule(text: &str) -> Result<Rule, String> {
    let any = || 0..=usize::MAX;
    let collectives = Collective::ALL.to_vec();
    let mut rule =
        Rule { collectives, bytes: any(), ranks: any(), nodes: any(), ranks_per_node: any(), plan: None };
    let (mut target, mut parameters) = (None, Parameters::default());
    for field in text.split(':').map(str::trim) {
        match field.split_once('=') {
            Some(("nodes", value)) => rule.nodes = range(value)?,
            Some(("ranks_per_node", value)) => rule.ranks_per_node = range(value)?,
            Some(("radix", value)) => parameters.radix = number(value)? as u32,
            Some(("leaders", value)) => parameters.leaders = number(value)? as u32,
            Some(("segment", value)) => parameters.segment = number(value)?,
            Some(("threshold", value)) => parameters.threshold = number(value)?,
            _ if field.starts_with('@') => target = Some(&field[1..]),
            _ if field.starts_with('[') => rule.ranks = range(field.trim_matches(['[', ']']))?,
            _ if field.starts_with(|first: char| first.is_ascii_digit()) => rule.bytes = range(field)?,
            _ => rule.collectives = field.split(',').map(collective).collect::<Result<_, _>>()?,
        }
    }
    let name = target.ok_or_else(|| format!("`{text}` names no @algorithm"))?;
    if name != "host" {
        let found = Algorithm::ALL.iter().find(|algorithm| algorithm.info().name == name);
        rule.plan = Some(Plan {
            algorithm: *found.ok_or_else(|| format!("no algorithm is called `{name}`"))?,
            parameters,
        });
    }
    Ok(rule)
}

fn collective(name: &str) -> Result<Collective, String> {
    let found = Collective::ALL.into_iter().find(|collective| collective.name() == name.trim());
    found.ok_or_else(|| format!("no collective is called `{name}`"))
}

fn range(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    Ok(number(low)?..=number(high)?)
}

fn number(text: &str) -> Result<usize, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match &text[digits.len()..] {
        "inf" => return Ok(usize::MAX),
        "" => 0,
        "k" => 10,
        "m" => 20,
        "g" => 30,
        unit => return Err(format!("`{unit}` is no unit")),
    };
    digits.parse::<usize>().map(|number| number << shift).map_err(|_| format!("`{text}` is no number"))
}
