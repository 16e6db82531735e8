//! `tiercoll explain`: the hierarchy of one call, each level's algorithm, and the rule that chose it.

use tiercoll::rules::{self, Rule, Selector};
use tiercoll::text::{counted, parse_size, size};
use tiercoll::{Collective, Element, Op, Query, Reduction, Settings};
use tiercoll_algorithms::Shape;
use tiercoll_algorithms::hierarchy::Outline;

use super::{Outcome, print};

fn count() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=1 << 24).into()
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The collective
    #[arg(value_parser = rules::collective)]
    collective: Collective,
    /// The size of the vector, or of one block
    #[arg(short, long, default_value = "8", value_parser = parse_size)]
    bytes: usize,
    /// The number of nodes
    #[arg(long, default_value_t = 1, value_parser = count())]
    nodes: usize,
    /// The ranks on each node
    #[arg(long, alias = "ppn", default_value_t = 2, value_parser = count())]
    ranks_per_node: usize,
    /// The nodes that share a switch, as Slurm's topology tells a job [default: all]
    #[arg(long, value_parser = count())]
    nodes_per_switch: Option<usize>,
    /// The ranks are dealt to the nodes in turn, not in blocks
    #[arg(long)]
    round_robin: bool,
    /// The ranks of each node share one last-level cache
    #[arg(long)]
    shared_cache: bool,
    /// A reduction's element type
    #[arg(short = 't', long = "type", default_value = "f64", value_parser = rules::element)]
    element: Element,
    /// A reduction's operation
    #[arg(long, default_value = "sum", value_parser = rules::operation)]
    op: Op,
    /// The operation is the user's own, and does not commute
    #[arg(long, conflicts_with = "op")]
    non_commutative: bool,
}

impl Arguments {
    fn shape(&self) -> Shape {
        let Self { nodes, ranks_per_node, .. } = *self;
        let blocked = !self.round_robin || nodes == 1 || ranks_per_node == 1;
        Shape {
            ranks: nodes * ranks_per_node,
            nodes,
            ranks_per_node,
            blocked,
            single_copy: true,
            shared_cache: self.shared_cache,
        }
    }

    /// The call for the rules, and in words.
    fn call(&self) -> Outcome<(Query, String)> {
        let Self { collective, element, op, .. } = *self;
        let bytes = if collective.has_size() && collective != Collective::Barrier { self.bytes } else { 0 };
        let words =
            if bytes > 0 { format!("{collective} of {}", size(bytes)) } else { collective.to_string() };
        let moving = Query::sized(collective, bytes, 1, &Reduction::None);
        Ok(if !collective.reduces() {
            (moving, words)
        } else if self.non_commutative {
            (Query { element: element.size(), commutes: false, ..moving }, format!("{words} (in rank order)"))
        } else {
            let reduction =
                Reduction::predefined(element, op).ok_or(format!("MPI does not define {op} on {element}"))?;
            (
                Query::sized(collective, bytes, element.size(), &reduction),
                format!("{words} ({op} of {element})"),
            )
        })
    }

    /// The levels from the top down, each as a heading and its lines.
    fn levels(
        &self,
        settings: &Settings,
        selector: &Selector,
        query: &Query,
        rule: &Rule,
    ) -> Vec<Vec<String>> {
        let (shape, chosen_by) =
            (self.shape(), |rule: &Rule| [format!("rule  {rule}"), format!("from  {}", rule.origin)]);
        let ranks = counted(shape.ranks, "rank");
        let Ok(plan) = selector.select(query) else {
            return vec![
                [
                    vec![format!("all {ranks}: @host"), "The MPI's own collective.".into()],
                    chosen_by(rule).into(),
                ]
                .concat(),
            ];
        };
        let top = |name: String| {
            [
                vec![format!("{name}: {}", rule.action()), plan.algorithm.info().summary.into()],
                chosen_by(rule).into(),
            ]
            .concat()
        };
        if shape.nodes == 1 {
            return vec![top(format!("node, {ranks}"))];
        }
        let Some(outline) = Outline::of(plan, &shape, query.collective, query.bytes, query.element) else {
            return vec![top(format!("network, all {ranks}, without levels"))];
        };
        let lanes = match outline.leaders {
            0 => "every rank".into(),
            _ if shape.ranks_per_node == 1 => "the one rank".into(),
            leaders => counted(leaders, "leader"),
        };
        let mut levels = vec![top(format!("network, {} nodes, between {lanes} of each", shape.nodes))];
        if let Some(nodes) = self.nodes_per_switch.filter(|&nodes| nodes > 1 && nodes < shape.nodes) {
            levels.push(vec![
                format!("switch, {nodes} nodes each: {}", outline.switch.name),
                outline.switch.summary.into(),
            ]);
        }
        if shape.ranks_per_node > 1 {
            let mut node = vec![
                format!("node, {} ranks each: {}", shape.ranks_per_node, outline.node.name),
                outline.node.summary.into(),
            ];
            match selector.deciding_within(settings, query) {
                Some(rule) => node.extend(chosen_by(rule)),
                None => node.push("It follows from the rule above, the size and the ranks per node.".into()),
            }
            levels.push(node);
        }
        levels
    }
}

/// Why each of the user's rules ahead of `chosen` that meets the call's conditions does not run it.
fn passed_over(settings: &Settings, shape: &Shape, query: &Query, chosen: &Rule) -> String {
    let ahead = settings.rules.iter().take_while(|rule| !std::ptr::eq(*rule, chosen));
    let note = |rule: &Rule| {
        let as_host = Settings { rules: vec![Rule { plan: None, ..rule.clone() }], ..Settings::default() };
        let matches =
            rule.is_about(query.collective) && Selector::new(&as_host, shape).select(query).is_err();
        let why = match rule.limits(shape) {
            _ if !matches || rule.node_stage().is_some() && shape.nodes > 1 => return None,
            _ if rule.offloads() && settings.sharp.is_none() => "needs the trees of TIERCOLL_SHARP",
            None if shape.nodes == 1 => "does not run on one node with these ranks",
            None => "does not run across nodes laid out like these",
            Some(_) if settings.reproducible => "does not keep the order that TIERCOLL_REPRODUCIBLE asks for",
            Some(limits) if limits.element < query.element => "takes no elements this large",
            Some(_) => "does not keep the operands in rank order",
        };
        Some(format!("\nPassed over: {rule} ({}),\n  because its algorithm {why}.\n", rule.origin))
    };
    ahead.filter_map(note).collect()
}

pub fn main(arguments: Arguments) -> Outcome {
    let (settings, shape, (query, words)) = (super::settings()?, arguments.shape(), arguments.call()?);
    let selector = Selector::new(&settings, &shape);
    let rule = selector.deciding(&settings, &query).ok_or("no rule matches")?;
    let mut text =
        format!("{words} on {} of {}\n", counted(shape.nodes, "node"), counted(shape.ranks_per_node, "rank"));
    let levels = arguments.levels(&settings, &selector, &query, rule);
    for (depth, lines) in levels.iter().enumerate() {
        let (indent, stem) = ("   ".repeat(depth), if depth + 1 < levels.len() { '│' } else { ' ' });
        text += &format!("{indent}└─ {}\n", lines[0]);
        text.extend(lines[1..].iter().map(|line| format!("{indent}   {stem}  {line}\n")));
    }
    print(&(text + &passed_over(&settings, &shape, &query, rule)))
}
