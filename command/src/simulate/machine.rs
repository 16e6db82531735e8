//! The machine to simulate, as its options describe it.

use tiercoll::text::{choose, parse_size, printable};
use tiercoll_algorithms::Location;
use tiercoll_algorithms::simulator::{Costs, Level, Machine};

const MOST_RANKS: usize = 1 << 20;
const MOST_PER_NODE: i64 = 4096;

#[derive(clap::Args)]
#[command(next_help_heading = "The machine")]
pub struct Description {
    /// The number of nodes.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// The ranks on each node.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MOST_PER_NODE))]
    ranks_per_node: u32,
    /// The ranks that share a last-level cache.
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    ranks_per_cache: u32,
    /// The ranks that share a NUMA node.
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    ranks_per_numa: u32,
    /// The nodes that share a switch [default: all]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    nodes_per_switch: Option<u32>,
    /// Deal the ranks to the nodes in turn, not in blocks.
    #[arg(long)]
    round_robin: bool,
    /// Change figures of the model, in seconds and bytes a second: `switch.latency=20e-6,reduce=5e9`.
    #[arg(long, value_delimiter = ',', value_name = "NAME=VALUE")]
    costs: Vec<String>,
}

impl Description {
    pub fn build(&self) -> Result<Machine, String> {
        let (nodes, each) = (self.nodes, self.ranks_per_node);
        if nodes as usize * each as usize > MOST_RANKS {
            return Err(format!("{nodes} nodes of {each} ranks are more than {MOST_RANKS} ranks"));
        }
        let location = |rank: u32| {
            let (node, member) =
                if self.round_robin { (rank % nodes, rank / nodes) } else { (rank / each, rank % each) };
            Location {
                switch: (node / self.nodes_per_switch.unwrap_or(nodes)).into(),
                host: node.into(),
                numa: member / self.ranks_per_numa,
                cache: member / self.ranks_per_cache,
            }
        };
        let mut machine = Machine::new((0..nodes * each).map(location).collect());
        for text in &self.costs {
            set(&mut machine.costs, text).map_err(|why| format!("--costs `{}`: {why}", printable(text)))?;
        }
        Ok(machine)
    }
}

/// Applies one `NAME=VALUE`.
fn set(costs: &mut Costs, text: &str) -> Result<(), String> {
    let (name, value) = text.split_once('=').ok_or("it is not NAME=VALUE")?;
    let (name, value) = (name.trim(), value.trim());
    if name.eq_ignore_ascii_case("eager") {
        return parse_size(value).map(|bytes| costs.eager = bytes);
    }
    if name.eq_ignore_ascii_case("stall") {
        let share = value.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        return share
            .map(|share| costs.stall = share)
            .ok_or("it is a share from 0 to 1, such as 0.25".into());
    }
    let Costs { cache, numa, host, switch, cluster, copy, reduce, attach, pin, .. } = costs;
    let (figure, is_speed) = if let Some((level, figure)) = name.split_once('.') {
        let levels =
            [("cache", cache), ("numa", numa), ("host", host), ("switch", switch), ("cluster", cluster)];
        let Level { latency, overhead, bandwidth, shared } = choose("level", level, levels)?;
        let times = [("latency", (latency, false)), ("overhead", (overhead, false))];
        choose(
            "figure",
            figure,
            times.into_iter().chain([("bandwidth", (bandwidth, true)), ("shared", (shared, true))]),
        )?
    } else {
        let figures = [
            ("copy", (copy, true)),
            ("reduce", (reduce, true)),
            ("pin", (pin, true)),
            ("attach", (attach, false)),
        ];
        choose("figure", name, figures)
            .map_err(|why| why + " (a level's figures go by LEVEL.FIGURE, as in switch.latency)")?
    };
    *figure = match value.parse::<f64>() {
        Ok(speed) if is_speed && speed >= 1.0 => speed,
        Ok(time) if !is_speed && (0.0..=1e3).contains(&time) => time.abs(),
        _ if is_speed => return Err("a speed is a plain number of bytes a second, such as 12.5e9".into()),
        _ => return Err("a time is a plain number of seconds up to 1000, such as 2e-6".into()),
    };
    Ok(())
}
