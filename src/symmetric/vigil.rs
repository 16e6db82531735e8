//! Ends a long wait for a signal that will never come.
//!
//! A rank watches the ranks that follow it in the team. Whoever finds one dead raises an alarm, which the networks'
//! attendants pass to all. A rank that ends on purpose tells its watchers, and matters only if no other could signal.

use std::time::{Duration, Instant};

use super::Allocation;
use super::endpoint::ALARM;
use crate::team::Roster;

/// How many ranks one rank watches, since each on another node costs a connection. With few, a small test
/// needs the alarm.
const WATCHED: usize = if cfg!(test) { 2 } else { 64 };
/// How long a wait lasts before it looks at them, and between its looks.
const PULSE: Duration = Duration::from_millis(500);
/// A wait looks at the clock once in this many rounds.
const CLOCK_PERIOD: u32 = 256;

fn is_near(roster: &Roster, rank: usize) -> bool {
    roster.placement.node_of(rank) == roster.placement.node_of(roster.rank)
}

/// The ranks on other nodes that watch this one.
pub fn watchers(roster: &Roster) -> impl Iterator<Item = usize> {
    let ranks = roster.shape.ranks;
    let before = (1..ranks).take(WATCHED).map(move |distance| (roster.rank + ranks - distance) % ranks);
    before.filter(|&rank| !is_near(roster, rank))
}

/// What has become of a rank.
enum Fate {
    Alive,
    Departed,
    Dead(String),
}

/// One wait's watch over the ranks that could end it.
pub struct Vigil<'a> {
    signals: &'a Allocation,
    /// The only such rank, if the program has named it.
    sender: Option<usize>,
    rounds: u32,
    looked: Option<Instant>,
    /// Whether a look has found cause to give up.
    is_worried: bool,
}

impl<'a> Vigil<'a> {
    pub fn new(signals: &'a Allocation, sender: Option<usize>) -> Self {
        Self { signals, sender, rounds: 0, looked: None, is_worried: false }
    }

    /// Ends a round of the wait, and says why to give up. It counts only if the signal is still missing afterwards.
    #[inline]
    pub fn verdict(&mut self) -> Option<String> {
        self.rounds = self.rounds.wrapping_add(1);
        (self.is_worried || self.rounds.is_multiple_of(CLOCK_PERIOD)).then(|| self.deliberate()).flatten()
    }

    #[cold]
    fn deliberate(&mut self) -> Option<String> {
        let (endpoint, heap) = (self.signals.endpoint.as_deref(), &self.signals.context().symmetric);
        if !self.is_worried && self.looked.get_or_insert_with(Instant::now).elapsed() < PULSE {
            return None;
        }
        // A rank's last signal and its farewell may still be among the requests, so it is judged before and after them.
        self.looked = None;
        let before = self.cause();
        self.is_worried = before.is_some();
        if !self.is_worried || !endpoint.is_none_or(|endpoint| endpoint.serve(heap)) {
            return None;
        }
        let (why, is_death) = self.cause().filter(|after| before.as_ref() == Some(after))?;
        if let Some(endpoint) = endpoint.filter(|_| is_death) {
            endpoint.network.abort(ALARM, &why);
        }
        Some(why)
    }

    /// Why the signal cannot be counted on, and whether that is a death that this rank can vouch for.
    fn cause(&self) -> Option<(String, bool)> {
        let roster = &self.signals.roster;
        let (me, ranks) = (roster.rank, roster.shape.ranks);
        if let Some(sender) = self.sender {
            return match self.fate(sender) {
                Fate::Alive => None,
                Fate::Departed => Some((format!("rank {} has ended", roster.number(sender)), false)),
                Fate::Dead(why) => Some((why, false)),
            };
        }
        if let Some(Err(alarm)) = self.signals.endpoint.as_ref().map(|it| it.network.probe(ALARM)) {
            return Some((alarm.to_string(), false));
        }
        let mut departed = 0;
        for distance in 1..ranks {
            let rank = (me + distance) % ranks;
            match (distance <= WATCHED || is_near(roster, rank)).then(|| self.fate(rank)) {
                Some(Fate::Dead(why)) => return Some((why, true)),
                Some(Fate::Departed) => departed += 1,
                Some(Fate::Alive) | None => {}
            }
        }
        (departed > 0 && departed == ranks - 1)
            .then(|| ("all the team's other ranks have ended".into(), false))
    }

    fn fate(&self, rank: usize) -> Fate {
        let roster = &self.signals.roster;
        if rank == roster.rank {
            return Fate::Alive;
        } else if is_near(roster, rank) {
            let peer = &roster.peers[roster.placement.member_of(rank)];
            return match (peer.has_ended(), peer.has_taken_leave()) {
                (_, true) => Fate::Departed,
                (true, _) => {
                    Fate::Dead(format!("rank {} (process {}) has ended", roster.number(rank), peer.process()))
                }
                _ => Fate::Alive,
            };
        }
        let Ok((endpoint, target)) = self.signals.way_to(rank) else { return Fate::Alive };
        if endpoint.has_departed(&target) {
            return Fate::Departed;
        }
        endpoint
            .network
            .watch(&target.address)
            .map_or_else(|it| Fate::Dead(target.explain(it)), |()| Fate::Alive)
    }
}
