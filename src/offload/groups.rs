//! One team's groups on the trees.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::Duration;

use tiercoll_algorithms::network::sharp;
use tiercoll_algorithms::{Aggregation, Collective, Memory, Offload, Piece, Plan, Result, Signature};
use tiercoll_sharp::hardware::{Abilities, Switches};
use tiercoll_sharp::lobby::{self, Contact, Request};
use tiercoll_sharp::{Forest, Host, Subject};

use super::Site;
use super::client::{Client, contact, within};
use super::obstacle::Obstacle;
use super::tether::Tether;
use crate::executor::Executor;
use crate::team::State;
use crate::transport::{Address, Transport, random};
use crate::{Call, Op, Reason, Reduction};

/// What a call counts for towards a rule's threshold, at least.
const LEAST: usize = 8 << 10;
/// How long the first barrier of a group may take.
const TRIAL: Duration = Duration::from_secs(30);

/// The outer error ends the team, and the inner one is why all its ranks do without a group.
pub(super) type Agreed<T> = Result<std::result::Result<T, Obstacle>>;

/// A host's place in a group on our own nodes.
pub(super) struct Member {
    client: Arc<Client>,
    tag: u64,
    leaves: Vec<Address>,
    host: Host,
}

impl Member {
    async fn aggregate(&self, memory: &impl Memory, subject: Subject, aggregation: Aggregation) -> Result {
        let link = Tether {
            network: &self.client.network,
            tag: self.tag,
            peers: &self.leaves,
            memory,
            drives: true,
        };
        self.host.aggregate(&link, subject, aggregation).await
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.client.leave(self.tag, &self.leaves);
    }
}

/// What the leader of a lane holds.
pub(super) enum Seat {
    Nodes(Member),
    Switches(Box<Switches>),
}

/// A team's groups, one for each lane. All but the seat is the same on every rank.
///
/// The first is opened once the team's calls for the trees come to the `threshold` of their rule, so that a team
/// that is soon freed never pays for one.
#[derive(Default)]
pub struct Groups {
    lanes: Cell<usize>,
    /// Whether a group was refused, so that no more are asked for.
    refused: Cell<bool>,
    /// The bytes of the calls that came before the first group.
    passed: Cell<usize>,
    /// What the switches can do in every lane.
    pub(super) abilities: Cell<Option<Abilities>>,
    seat: OnceCell<Seat>,
}

impl Groups {
    /// Whether no call has been offered to the trees.
    pub fn is_unused(&self) -> bool {
        self.lanes.get() == 0 && self.passed.get() == 0 && !self.refused.get() && self.seat.get().is_none()
    }

    pub fn lanes(&self) -> usize {
        self.lanes.get()
    }

    /// Gives up after an error: on return no span of the call is touched again, and the nodes tell the other hosts `why`.
    pub fn abandon(&self, why: &str) {
        if let Some(Seat::Nodes(member)) = self.seat.get() {
            member.client.network.abandon(member.tag, why);
        }
    }
}

impl Site {
    /// The report's name for what carries offloaded calls.
    pub fn transport(&self) -> &'static str {
        if let Self::Nodes { transport, .. } = self { transport.name() } else { "hardware" }
    }
}

fn predefined(reduction: &Reduction) -> Option<(crate::Element, Op)> {
    if let Reduction::Kernel(_, element, op) = *reduction { Some((element, op)) } else { None }
}

impl<const BLOCKS: bool> Offload for Executor<'_, BLOCKS> {
    fn lanes(&self) -> usize {
        self.team.groups.lanes()
    }

    async fn aggregate(&self, aggregation: Aggregation) -> Result {
        let subject = Subject { signature: self.signature, reduction: predefined(self.reduction) };
        match self.team.groups.seat.get().expect("the leader of an open lane has a seat") {
            Seat::Nodes(member) => member.aggregate(self, subject, aggregation).await,
            Seat::Switches(switches) => Box::pin(switches.aggregate(self, subject, aggregation)).await,
        }
    }
}

impl State {
    pub(super) fn do_without(&self, reason: Reason) {
        self.context.report.fell_back("sharp", reason);
    }

    /// Whether the trees take a call that a rule gives them. All ranks get the same answer.
    pub(crate) async fn offloads(
        &self,
        executor: &Executor<'_>,
        plan: &Plan,
        call: &Call<'_>,
    ) -> Result<bool> {
        let (groups, reduction) = (&self.groups, predefined(executor.reduction));
        let unsupported = |reason| {
            if self.context.report.is_on() {
                self.do_without(reason);
            }
            Ok(false)
        };
        if call.collective.reduces() && reduction.is_none() {
            return unsupported(
                "a user's operation, or a type without a kernel, is unsupported on the trees",
            );
        }
        if groups.lanes() == 0 {
            groups.passed.set(groups.passed.get().saturating_add(call.bytes.max(LEAST)));
            if groups.passed.get() < plan.parameters.threshold {
                return Ok(false);
            }
        }
        while !groups.refused.get() && groups.lanes() < sharp::lanes(executor, call, &plan.parameters) {
            // The agreements have a signature of their own, which no rank's call can upset.
            let executor = Executor { signature: Signature::default(), ..*executor };
            match Box::pin(self.open_lane(&executor)).await? {
                Ok(()) => groups.lanes.set(groups.lanes() + 1),
                Err(obstacle) => {
                    groups.refused.set(true);
                    self.do_without(obstacle.reason());
                }
            }
        }
        let placement = &self.roster.placement;
        let fits = call.collective != Collective::Allgather || placement.fewest() == placement.most();
        if groups
            .abilities
            .get()
            .is_some_and(|abilities| !(fits && abilities.cover(call.collective, reduction)))
        {
            return unsupported(
                "a call's collective, type or operation is unsupported on the SHARP switches",
            );
        }
        Ok(groups.lanes() > 0)
    }

    /// Opens the next lane's group. Collective.
    async fn open_lane(&self, executor: &Executor<'_>) -> Agreed<()> {
        let leads = self.roster.placement.member_of(self.roster.rank) == self.groups.lanes();
        let seat = match &self.roster.site {
            Site::Nowhere(obstacle) => Err(*obstacle),
            Site::Switches => self.open_on_switches(executor, leads).await?,
            Site::Nodes { job, transport, nodes, forest } => {
                self.open_on_nodes(executor, leads, (*job, *transport), nodes, forest).await?
            }
        };
        Ok(seat.map(|seat| seat.into_iter().for_each(|seat| drop(self.groups.seat.set(seat)))))
    }

    /// Every rank's obstacle, or none. Collective.
    async fn agree(&self, mine: std::result::Result<(), Obstacle>) -> Agreed<()> {
        let mut word = [Obstacle::word(&mine)];
        self.combine(&mut word, Op::BitOr).await.map(|()| Obstacle::among(word[0]))
    }

    /// Each leader connects to its leaves, the first host below each node has it open the group, and all try it.
    async fn open_on_nodes(
        &self,
        executor: &Executor<'_>,
        leads: bool,
        (job, transport): (u64, Transport),
        nodes: &[Address],
        forest: &Forest,
    ) -> Agreed<Option<Seat>> {
        let (host, hosts) = (self.roster.placement.node_of(self.roster.rank), self.roster.shape.nodes);
        let leaves: Vec<Address> = forest.leaves(host).into_iter().map(|node| nodes[node]).collect();
        let connect = async || {
            let client = self.context.trees.client(&self.roster.settings, transport)?;
            for leaf in &leaves {
                ask(&client, leaf, Request::Hello(lobby::VERSION)).await?;
            }
            Ok(client)
        };
        let client = if leads { connect().await.map(Some) } else { Ok(None) };
        // The leaders' identities, an obstacle, and the group's tag.
        let mut words = vec![0; hosts + 2];
        words[host] = client.iter().flatten().map(|client| client.network.address().identity()).sum();
        words[hosts] = Obstacle::word(&client);
        words[hosts + 1] = if self.roster.rank == 0 { random::<u64>() >> 1 } else { 0 };
        self.combine(&mut words, Op::BitOr).await?;
        let (tag, client) = match Obstacle::among(words[hosts]).and(client) {
            Ok(client) => (words[hosts + 1], client),
            Err(obstacle) => return Ok(Err(obstacle)),
        };

        let headed = || (0..forest.nodes()).filter(|&node| forest.branch(node).first_host == host);
        let member = client.map(|client| {
            client
                .network
                .open(tag, leaves.iter().copied().chain(headed().map(|node| nodes[node])).collect());
            Member { client, tag, host: Host { leaves: (0..leaves.len()).collect() }, leaves }
        });
        let open = async || {
            let Some(member) = &member else { return Ok(()) };
            for node in headed() {
                let branch = forest.branch(node);
                let child = |child: usize| match branch.is_leaf {
                    true => Contact { identity: words[child], socket: None },
                    false => contact(&nodes[child]),
                };
                let (children, own) = (branch.children.clone().map(child).collect(), contact(&nodes[node]));
                let parent = branch.parent.map(|parent| contact(&nodes[parent]));
                ask(
                    &member.client,
                    &nodes[node],
                    Request::Open(lobby::Group { job, tag, own, children, parent }),
                )
                .await?;
            }
            Ok(())
        };
        let give_up = |why: &str| member.iter().for_each(|member| member.client.network.abandon(tag, why));
        let trial = async || {
            let Some(member) = &member else { return Ok(()) };
            let subject = Subject { signature: executor.signature, reduction: None };
            let barrier = Aggregation { len: 0, root: 0, give: Piece::default(), take: Piece::default() };
            within(TRIAL, member.aggregate(executor, subject, barrier)).await.map_err(|error| {
                give_up(&error.to_string());
                Obstacle::Broken.because(error)
            })
        };
        let mut agreed = self.agree(open().await).await;
        if agreed == Ok(Ok(())) {
            agreed = self.agree(trial().await).await;
        }
        if agreed != Ok(Ok(())) {
            give_up("the group could not be set up");
        }
        Ok(agreed?.map(|()| member.map(Seat::Nodes)))
    }
}

async fn ask(client: &Client, node: &Address, request: Request) -> std::result::Result<(), Obstacle> {
    client.ask(node, &request).await.map_err(|why| Obstacle::Denied.because(why))??;
    Ok(())
}
