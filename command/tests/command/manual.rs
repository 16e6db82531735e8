//! The manual's tables come from the declarations. `UPDATE_MANUAL=1 cargo test manual` rewrites them.

use tiercoll::settings::{self, Scope};
use tiercoll::{Algorithm, Collective};

/// Checks the table of `page` that starts with the line `heading`.
fn check(page: &str, heading: &str, rows: impl Iterator<Item = String>) {
    let path = format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap();
    let (before, table) = text.split_once(heading).unwrap();
    let (rule, rows) = ("|---".repeat(heading.matches('|').count() - 1), rows.collect::<Vec<_>>().join("\n"));
    let wanted = format!("{before}{heading}\n{rule}|\n{rows}\n\n{}", table.split_once("\n\n").unwrap().1);
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        std::fs::write(&path, &wanted).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == wanted,
        "run `UPDATE_MANUAL=1 cargo test manual` for {page}"
    );
}

#[test]
fn lists_every_setting() {
    let rows = settings::ALL.iter().map(|setting| {
        let default =
            if setting.default.is_empty() { String::new() } else { format!("`{}`", setting.default) };
        let scope = if setting.scope == Scope::JobWide { "job-wide" } else { "local" };
        format!("| `{}` | {default} | {scope} | {} |", setting.variable(), setting.help())
    });
    check("settings.md", "| Variable | Default | Scope | Meaning |", rows);
}

#[test]
fn lists_every_algorithm() {
    let rows = Algorithm::ALL.iter().map(|algorithm| algorithm.info()).map(|info| {
        let names: Vec<_> = info.collectives.iter().map(|collective| collective.name()).collect();
        let names = if names.len() == Collective::ALL.len() { "all".into() } else { names.join(", ") };
        format!("| `@{}` | {names} | {} |", info.name, info.summary)
    });
    check("rules.md", "| Algorithm | Collectives | What it does |", rows);
}
