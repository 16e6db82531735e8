//! The value of `TIERCOLL_SHARP`.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::settings::{Value, says_no};
use crate::text::{Mistake, printable};

/// The most nodes in the list.
const MOST: usize = 4096;

/// What a job offloads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// SHARP switches.
    Hardware,
    /// Our aggregation nodes, each as `ADDRESS:PORT`.
    Nodes(Vec<String>),
}

fn is_node(word: &str) -> bool {
    let is_name =
        |name: &str| name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    word.rsplit_once(':').is_some_and(|(host, port)| {
        port.parse::<u16>().is_ok_and(|port| port > 0)
            && (!host.is_empty() && is_name(host) || word.parse::<SocketAddr>().is_ok())
    })
}

impl Value for Target {
    fn parse(text: &str) -> Result<Self, Mistake> {
        if text.eq_ignore_ascii_case("hardware") {
            return Ok(Self::Hardware);
        }
        let (nodes, mut seen) = (Vec::<String>::parse(&text.to_lowercase())?, BTreeSet::new());
        let why = if !(1..=MOST).contains(&nodes.len()) {
            format!("{} aggregation nodes are named, and there must be 1 to {MOST}", nodes.len())
        } else if let Some(word) = nodes.iter().find(|word| !is_node(word)) {
            format!("`{}` is not ADDRESS:PORT; give a list of those, or `hardware` alone", printable(word))
        } else if let Some(word) = nodes.iter().find(|word| !seen.insert(*word)) {
            format!("the aggregation node {word} is named twice")
        } else {
            return Ok(Self::Nodes(nodes));
        };
        Err(why.into())
    }

    fn show(&self) -> String {
        match self {
            Self::Hardware => "hardware".into(),
            Self::Nodes(nodes) => nodes.show(),
        }
    }

    fn is_off(text: &str) -> bool {
        says_no(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_type_them_or_refused_with_the_cause() {
        let read =
            |text| Option::<Target>::parse(text).map(|target| target.show()).map_err(|mistake| mistake.why);
        assert_eq!(read("Agg-1:7477, [::1]:7,10.0.0.2:9\r\n").unwrap(), "agg-1:7477,[::1]:7,10.0.0.2:9");
        assert_eq!(read("Hardware").unwrap(), "hardware");
        assert_eq!(read("off").unwrap(), "");
        for wrong in ["agg1", "1", ":7", "a:0", "a:70000", "::1:7", "hardware,a:1"] {
            assert!(read(wrong).unwrap_err().contains("is not ADDRESS:PORT"), "{wrong}");
        }
        assert!(read("a:1,A:1").unwrap_err().contains("twice"));
        assert!(read(",").unwrap_err().contains("1 to 4096"));
    }
}
