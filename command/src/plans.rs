//! Plans as the command's options name them, and those that it tries unasked.

use tiercoll::rules::Rule;
use tiercoll::{Algorithm, Plan};
use tiercoll_algorithms::Parameters;

/// Reads an algorithm and its parameters as a rule gives them, such as `flat:segment=8k`.
pub fn parse(text: &str) -> Result<Plan, String> {
    let rules = tiercoll::rules::parse(&format!("@{}", text.trim().trim_start_matches('@')));
    match rules.map_err(|mistake| mistake.why)?[..] {
        [Rule { plan: None, .. }] => Err("`host` is not one of tiercoll's algorithms".into()),
        [ref rule @ Rule { plan: Some(plan), .. }] if rule.to_string() == rule.action() => Ok(plan),
        _ => Err("give one algorithm and its parameters; conditions belong in TIERCOLL_RULES".into()),
    }
}

/// A plan as a rule's action, such as `@flat:segment=8k`.
pub fn action(plan: Plan) -> String {
    Rule { plan: Some(plan), ..Rule::default() }.action()
}

/// Each algorithm with no parameter set. The aggregation trees are left out: each job measures its own, and the
/// simulator only stands in for them.
pub fn plain() -> impl Iterator<Item = Plan> {
    let algorithms = Algorithm::ALL.iter().filter(|&&algorithm| algorithm != Algorithm::Sharp);
    algorithms.map(|&algorithm| Plan { algorithm, parameters: Parameters::default() })
}
