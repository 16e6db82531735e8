//! Which transport a list of processes uses: each is tried, and then agreed on.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use tiercoll_algorithms::{Error, Result, Signature, Span};

use super::channel::Tagged;
use super::frame::EAGER;
use super::network::peer_timeout;
use super::obstacle::{OBSTACLES, Obstacle};
use super::{Address, Channel, Network, Secret, Transport, Transports, random};
use crate::team::exchange;
use crate::{Bootstrap, Context, Reason, Settings};

type Opened = std::result::Result<Arc<Network>, Obstacle>;

/// A process's networks. Each is opened when a team first wants it.
#[derive(Default)]
pub(crate) struct Networks {
    /// The secret of a job without a host, which all its ranks know.
    pub secret: OnceLock<Secret>,
    tcp: OnceLock<Opened>,
    verbs: OnceLock<Opened>,
    serial: AtomicU64,
}

impl Networks {
    fn open(&self, transport: Transport, settings: &Settings) -> &Opened {
        let (network, open): (_, fn(&Settings, Secret) -> _) = match transport {
            Transport::Tcp => (&self.tcp, Network::tcp),
            Transport::Verbs => (&self.verbs, Network::verbs),
            Transport::Host => unreachable!("the host's messages need no network of ours"),
        };
        network.get_or_init(|| {
            let opened = open(settings, self.secret.get().copied().unwrap_or_else(random));
            opened.map(Arc::new).map_err(|refusal| {
                tracing::info!(%refusal, transport = transport.name(), "cannot open a transport");
                refusal.obstacle
            })
        })
    }

    /// A number that it has not given before.
    pub fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    /// Makes `network` that of a job without a host.
    pub fn adopt(&self, network: Arc<Network>) {
        self.secret.get_or_init(|| network.invitation().secret);
        self.tcp.get_or_init(|| Ok(network));
    }

    #[inline]
    pub fn opened(&self) -> impl Iterator<Item = &Arc<Network>> {
        [&self.tcp, &self.verbs].into_iter().filter_map(|opened| opened.get()?.as_ref().ok())
    }
}

/// What a process tells others of one of its networks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    address: Address,
    /// 0, or one more than the number of an obstacle.
    obstacle: u64,
    /// Rank 0's is the tag of the self-test.
    tag: u64,
}

/// One of our networks, and where on it a team's ranks are.
#[derive(Clone)]
pub(crate) struct Route {
    pub network: Arc<Network>,
    pub addresses: Arc<[Address]>,
    /// Each rank's number in the job, for messages.
    pub(super) numbers: Arc<[u32]>,
}

impl Route {
    /// The first of `wanted` that works for every rank, or `None` for the host's messages. Collective.
    pub fn agree(
        context: &Arc<Context>,
        bootstrap: &dyn Bootstrap,
        wanted: &Transports,
        numbers: &[u32],
    ) -> std::result::Result<Option<Self>, Reason> {
        let hosted = context.networks.secret.get().is_none();
        let defaults: &[Transport] = match hosted {
            true => &[],
            false if cfg!(feature = "verbs") && wanted.0.is_empty() => &[Transport::Verbs, Transport::Tcp],
            false => &[Transport::Tcp],
        };
        for &transport in wanted.0.iter().chain(defaults) {
            let outcome = match transport {
                Transport::Host if hosted => break,
                Transport::Host => Err("the job does not run under MPI"),
                _ => Self::attempt(context, bootstrap, transport, hosted, numbers)?,
            };
            match outcome {
                Ok(route) => return Ok(Some(route)),
                Err(reason) => context.report.fell_back(transport.name(), reason),
            }
        }
        Ok(None)
    }

    /// The outer error is the bootstrap's, and the inner one is why all do without the transport.
    fn attempt(
        context: &Arc<Context>,
        bootstrap: &dyn Bootstrap,
        transport: Transport,
        hosted: bool,
        numbers: &[u32],
    ) -> std::result::Result<std::result::Result<Self, Reason>, Reason> {
        let opened = context.networks.open(transport, &context.settings);
        let card = match opened {
            // Under a host no secret is common to the job, so each rank's own goes over the host's messages.
            Ok(network) if hosted => Card { address: network.invitation(), obstacle: 0, tag: random() },
            Ok(network) => Card { address: network.address(), obstacle: 0, tag: random() },
            Err(obstacle) => Card { obstacle: *obstacle as u64 + 1, ..Card::zeroed() },
        };
        let cards = exchange(bootstrap, card)?;
        let obstacle = cards.iter().find_map(|card| OBSTACLES.get(card.obstacle.checked_sub(1)? as usize));
        let (None, Ok(network)) = (obstacle, opened) else {
            return Ok(Err(obstacle.unwrap_or(&OBSTACLES[0])));
        };

        let route = Self {
            network: network.clone(),
            addresses: cards.iter().map(|card| card.address).collect(),
            numbers: numbers.into(),
        };
        let mut channel = route.channel(context, bootstrap, cards[0].tag)?;
        let tested = self_test(context, &mut *channel, bootstrap.rank(), bootstrap.ranks());
        if let Err(error) = &tested {
            tracing::info!(%error, transport = transport.name(), "the self-test failed");
        }
        let passed = exchange(bootstrap, u8::from(tested.is_ok()))?.iter().all(|&passed| passed == 1);
        Ok(if passed {
            Ok(route)
        } else {
            Err("a rank could not exchange a test message with its neighbour")
        })
    }

    /// A channel under `tag`, which no other team of these processes has had. Collective.
    pub fn channel(
        &self,
        context: &Arc<Context>,
        bootstrap: &dyn Bootstrap,
        tag: u64,
    ) -> std::result::Result<Box<dyn Channel>, Reason> {
        let channel = Tagged::open(context.clone(), self.clone(), bootstrap.rank(), tag);
        exchange(bootstrap, 0u8)?;
        Ok(Box::new(channel))
    }
}

/// Passes a message that is too long to be eager round the ring of ranks.
fn self_test(context: &Context, channel: &mut dyn Channel, rank: usize, ranks: usize) -> Result {
    let message = |rank: usize| (0..=EAGER).map(|index| (index % 251 + rank) as u8).collect::<Vec<_>>();
    let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
    let (sent, mut received) = (message(rank), vec![0u8; EAGER + 1]);
    let (from, to) = (
        Span::new(sent.as_ptr() as usize, sent.len()),
        Span::new(received.as_mut_ptr() as usize, sent.len()),
    );
    let deadline = Instant::now() + 2 * peer_timeout(&context.settings);
    let mut exchange = || {
        let signature = Signature::default();
        // SAFETY: both vectors outlive the transfers, which are finished or abandoned below.
        let tickets =
            unsafe { [channel.send(next, signature, from)?, channel.receive(previous, signature, to)?] };
        tickets.into_iter().try_for_each(|ticket| {
            context.wait_until(|| match channel.test(ticket) {
                Poll::Pending if Instant::now() > deadline => {
                    Poll::Ready(Err(Error::Failed("no answer".into())))
                }
                outcome => outcome.map_ok(drop),
            })
        })
    };
    exchange().inspect_err(|error| channel.abandon(&error.to_string()))?;
    if received == message(previous) { Ok(()) } else { Err(Error::Failed("the message was damaged".into())) }
}
