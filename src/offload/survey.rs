//! What a new list of processes learns of the trees: where they are, and which sizes they win.
//!
//! Rank 0 finds out, or remembers from an earlier team, and tells the rest. So a job looks its nodes up once, and
//! measures again only for a team of more hosts than before.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use tiercoll_algorithms::{Algorithm, Call, Collective, Parameters, Plan, Result, Span};
use tiercoll_sharp::{Forest, Measurement, Times};

use super::client::{self, Client};
use super::obstacle::Obstacle;
use super::{Groups, Key, Target};
use crate::rules::{Rule, Selector};
use crate::team::{Roster, State};
use crate::transport::{Address, Transport, random};
use crate::{Element, Op, Reduction, Settings};

/// How many nodes are looked up at once.
const CALLERS: usize = 64;
/// The calls in one timing of latency, the timings of which the best counts, and the most of bandwidth.
const SMALL_CALLS: u32 = 10;
const SMALL_ROUNDS: usize = 3;
const LARGE_ROUNDS: usize = 6;
/// A large call that takes this long is timed only once, unless the outcome is close.
const LONG: Duration = Duration::from_millis(10);
/// The `threshold` of a measured rule: see [`Groups`].
const THRESHOLD: usize = 256 << 10;

/// What rank 0 tells: these words, and then the nodes' addresses.
#[derive(Clone, Copy, bytemuck::Pod, Zeroable)]
#[repr(C)]
struct Finding {
    obstacle: u64,
    job: u64,
    verbs: u64,
    /// The hosts that were measured, or 0, and their times.
    hosts: u64,
    times: [u64; 4],
}

const FINDING: usize = size_of::<Finding>() / size_of::<u64>();

fn finding(words: &mut [u64]) -> &mut Finding {
    &mut bytemuck::cast_slice_mut(&mut words[..FINDING])[0]
}

/// What a process keeps from team to team.
#[derive(Default)]
pub struct Trees {
    known: Mutex<Option<(Target, Vec<u64>)>>,
    client: OnceLock<std::result::Result<Arc<Client>, Obstacle>>,
}

impl Trees {
    /// The process's end of the nodes' network, which is opened when it first leads a lane.
    pub(super) fn client(
        &self,
        settings: &Settings,
        transport: Transport,
    ) -> std::result::Result<Arc<Client>, Obstacle> {
        let open = || {
            let key = Key::read(settings).map_err(|why| Obstacle::NoKey.because(why))?;
            Client::new(settings, transport, key).map_err(|why| Obstacle::NoTransport.because(why))
        };
        self.client.get_or_init(open).clone()
    }

    pub fn shut_down(&self) {
        self.client.get().into_iter().flatten().for_each(|client| client.network.shut_down());
    }

    fn recall(&self, target: &Target) -> Option<Vec<u64>> {
        self.known.lock().unwrap().as_ref().filter(|known| known.0 == *target).map(|known| known.1.clone())
    }
}

/// Where a list of processes offloads to.
pub enum Site {
    Nowhere(Obstacle),
    Switches,
    Nodes { job: u64, transport: Transport, nodes: Vec<Address>, forest: Forest },
}

impl Default for Site {
    fn default() -> Self {
        Self::Nowhere(Obstacle::Unset)
    }
}

/// Fills in `words` by asking each of the nodes who it is.
fn look_up(names: &[String], words: &mut [u64]) -> std::result::Result<(), Obstacle> {
    let mut found = Vec::new();
    for names in names.chunks(CALLERS) {
        std::thread::scope(|scope| {
            let calls: Vec<_> = names
                .iter()
                .map(|name| std::thread::Builder::new().spawn_scoped(scope, || client::find(name)))
                .collect();
            calls.into_iter().zip(names).try_for_each(|(call, name)| {
                let outcome = call.and_then(|call| call.join().expect("a look-up does not panic"));
                outcome
                    .map(|node| found.push(node))
                    .map_err(|why| Obstacle::Unreachable.because(format!("{name}: {why}")))
            })
        })?;
    }
    let (nodes, transports): (Vec<Address>, Vec<Transport>) = found.into_iter().unzip();
    words[FINDING..].copy_from_slice(bytemuck::cast_slice(&nodes));
    finding(words).verbs = u64::from(transports[0] == Transport::Verbs);
    if transports.iter().all(|&transport| transport == transports[0]) { Ok(()) } else { Err(Obstacle::Mixed) }
}

/// The roster of a team that has only just been made from it.
fn roster(team: &mut State) -> &mut Roster {
    Arc::get_mut(&mut team.roster).expect("a new roster is not shared yet")
}

/// Gives the new roster of a team on several nodes its [`Site`], and rules for the sizes that the trees win, unless
/// the user's own rules speak of them. Collective and blocking.
pub fn survey(team: &mut State) -> Result {
    let (context, settings, hosts) =
        (team.context.clone(), team.roster.settings.clone(), team.roster.shape.nodes);
    let ruled = settings.rules.iter().any(Rule::offloads);
    let Some(target) = &settings.sharp else {
        if ruled {
            team.do_without(Obstacle::Unset.reason());
        }
        return Ok(());
    };
    let names = if let Target::Nodes(names) = target { &names[..] } else { &[] };
    let mut words = vec![0; FINDING + names.len() * size_of::<Address>() / size_of::<u64>()];
    if team.roster.rank == 0 {
        if let Some(known) = context.trees.recall(target) {
            words = known;
        } else if !names.is_empty() {
            finding(&mut words).obstacle = Obstacle::word(&look_up(names, &mut words));
            finding(&mut words).job = random();
        }
    }
    team.wait(team.combine(&mut words, Op::BitOr))?;

    let Finding { obstacle, job, verbs, hosts: measured, .. } = *finding(&mut words);
    let site = Obstacle::among(obstacle).and_then(|()| match target {
        Target::Hardware => Ok(Site::Switches),
        Target::Nodes(_) => Ok(Site::Nodes {
            job,
            transport: if verbs == 1 { Transport::Verbs } else { Transport::Tcp },
            nodes: bytemuck::cast_slice(&words[FINDING..]).to_vec(),
            forest: Forest::new(names.len(), hosts, settings.sharp_radix).ok_or(Obstacle::TooFew)?,
        }),
    });
    let measures = site.as_ref().inspect_err(|obstacle| team.do_without(obstacle.reason())).is_ok() && !ruled;
    roster(team).site = site.unwrap_or_else(Site::Nowhere);
    if measures
        && measured < hosts as u64
        && let Some(times) = team.wait(measure(team))?
    {
        (finding(&mut words).hosts, finding(&mut words).times) = (hosts as u64, times);
    }

    let Finding { hosts: measured, times: [a, b, c, d], .. } = *finding(&mut words);
    *context.trees.known.lock().unwrap() = Some((target.clone(), words));
    if measures && measured >= hosts as u64 {
        let (trees, own) = (Times { small: a, large: b }, Times { small: c, large: d });
        adopt(team, Measurement { hosts: measured as usize, trees, own });
    }
    Ok(())
}

/// The nanoseconds of a small and a large allreduce through the trees and without, if a group can be had.
async fn measure(team: &State) -> Result<Option<[u64; 4]>> {
    let mut vector = vec![0u64; Measurement::LARGE / size_of::<u64>()];
    let vector = Span::new(vector.as_mut_ptr() as usize, Measurement::LARGE);
    let sum = Reduction::predefined(Element::U64, Op::Sum).expect("integers have a sum");
    let call = |bytes| {
        Call::new(Collective::Allreduce, 0, size_of::<u64>(), vector.part(0, bytes), vector.part(0, bytes))
    };
    let (small, large) = (call(Measurement::SMALL), call(Measurement::LARGE));
    let trees = Plan { algorithm: Algorithm::Sharp, parameters: Parameters::default() };
    // The agreement on the slowest rank's time also starts the next timing together.
    let time = async |plan: &Plan, call: &Call<'_>, calls: u32| {
        let start = Instant::now();
        for _ in 0..calls {
            team.execute_uncounted(plan, call, sum).await?;
        }
        let mut time = [(start.elapsed() / calls).as_nanos() as u64];
        team.combine(&mut time, Op::Max).await.map(|()| time[0])
    };

    time(&trees, &small, 1).await?;
    if team.groups.lanes() == 0 {
        return Ok(None);
    }
    let (own_small, own_large) = (team.fallback_plan(&small, &sum), team.fallback_plan(&large, &sum));
    // This makes the connections that the algorithm for large calls needs.
    time(own_large, &call(Measurement::LARGE / 32), 1).await?;
    let mut times = [u64::MAX; 4];
    for _ in 0..SMALL_ROUNDS {
        times[0] = times[0].min(time(&trees, &small, SMALL_CALLS).await?);
        times[2] = times[2].min(time(own_small, &small, SMALL_CALLS).await?);
    }
    for _ in 0..LARGE_ROUNDS {
        times[1] = times[1].min(time(&trees, &large, 1).await?);
        times[3] = times[3].min(time(own_large, &large, 1).await?);
        let (faster, slower) = (times[1].min(times[3]), times[1].max(times[3]));
        if Duration::from_nanos(faster) > LONG && 2 * slower > 3 * faster {
            break;
        }
    }
    Ok(Some(times))
}

/// Puts rules for what the trees win between the user's and the built-in ones.
fn adopt(team: &mut State, measurement: Measurement) {
    let winning = measurement.winning(team.roster.shape.nodes);
    tracing::info!(?measurement, ?winning, "the aggregation trees were timed, in nanoseconds");
    let Some(bytes) = winning else {
        team.groups = Groups::default();
        return team.do_without("the trees were measured, and are no faster than the hosts' own links");
    };
    let collectives = [Collective::Allreduce, Collective::Barrier];
    let rule = Rule {
        collectives: collectives[..1 + usize::from(bytes.contains(&0))].to_vec(),
        bytes: bytes.into(),
        plan: Some(Plan {
            algorithm: Algorithm::Sharp,
            parameters: Parameters { threshold: THRESHOLD, ..Parameters::default() },
        }),
        origin: format!("measured on {} hosts", measurement.hosts),
        ..Rule::default()
    };
    let roster = roster(team);
    Arc::make_mut(&mut roster.settings).rules.push(rule);
    roster.selector = Selector::new(&roster.settings, &roster.shape);
}
