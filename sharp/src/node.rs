//! A node's side of the protocol, for one group. To its parent, a node is one host that gives and takes all that its
//! children do.

use tiercoll_algorithms::hierarchy::join;
use tiercoll_algorithms::{Error, Link, Piece, Result, Span};

use crate::relay::{Flow, combine, hull, relay};
use crate::{FRAGMENT, Header, SMALL};

/// The room for a header and a small vector.
const BOX: usize = Header::SIZE + SMALL;

/// A node's peers in one group's tree.
#[derive(Clone, Debug)]
pub struct Place {
    /// Hosts or nodes, in the order in which their operands are combined. There is at least one.
    pub children: Vec<usize>,
    /// None at the root.
    pub parent: Option<usize>,
}

impl Place {
    /// The bytes that a node needs here with a `window` of fragments under way, whatever the size of a vector.
    pub fn memory(&self, window: usize) -> usize {
        let down = if self.parent.is_some() { 2 } else { 0 };
        (self.children.len() + 2) * BOX + window * (self.children.len() + 1 + down) * FRAGMENT
    }
}

/// One group on one node.
pub struct Node {
    place: Place,
    /// One for each child, one for the message to the parent, and one for its answer.
    boxes: Span,
    /// For the streams up and down.
    up: Span,
    down: Span,
    gives: Vec<Flow>,
    takes: Vec<Flow>,
}

fn refuse<T>(what: &str) -> Result<T> {
    Err(Error::Failed(format!("a host sent {what}")))
}

impl Node {
    /// A node that works in `room`, which is as long as [`Place::memory`] says.
    pub fn new(place: Place, window: usize, room: Span) -> Self {
        let boxes = room.part(0, place.memory(0));
        let up = room.part(boxes.len(), window * (place.children.len() + 1) * FRAGMENT);
        let down = room.part(boxes.len() + up.len(), usize::MAX);
        Self { place, boxes, up, down, gives: Vec::new(), takes: Vec::new() }
    }

    /// Serves the group's next operation, and gives the bytes of its vector, or `None` once all children have left.
    /// `begin` is told what the link's reductions are to do.
    pub async fn serve(&mut self, link: &impl Link, begin: impl FnOnce(&Header)) -> Result<Option<usize>> {
        let Some(header) = self.hear(link).await? else {
            if let Some(parent) = self.place.parent {
                link.finish(link.send(parent, Span::EMPTY)?).await?;
            }
            return Ok(None);
        };
        self.check(&header)?;
        begin(&header);
        if header.is_small() {
            self.exchange(link, &header).await?;
        } else {
            self.stream(link, &header).await?;
        }
        Ok(Some(header.len))
    }

    /// Takes each child's header, and gives the node's own.
    ///
    /// A child that is gone is an error only once another calls, for the others may still be reading their last result.
    async fn hear(&mut self, link: &impl Link) -> Result<Option<Header>> {
        let inbox = |child: usize| self.boxes.chunk(child, BOX);
        let children = self.place.children.iter().copied().enumerate();
        let receives: Vec<_> =
            children.clone().map(|(child, peer)| link.receive_up_to(peer, inbox(child))).collect();
        let (mut first, mut gone) = (None::<Header>, None);
        self.gives.clear();
        self.takes.clear();
        for ((child, peer), receive) in children.zip(receives) {
            match async { link.finish(receive?).await }.await {
                Err(error) => gone = gone.or(Some(error)),
                Ok(0) => gone = gone.or(Some(Error::Failed("a host has left the group".into()))),
                Ok(len) => {
                    let header = read(link, inbox(child), len)?;
                    let first = first.get_or_insert(header.clone());
                    if (first.subject, first.len) != (header.subject, header.len) {
                        let (one, other) = (first.subject, header.subject);
                        return Err(Error::Failed(format!("the hosts' calls differ: {one}, and {other}")));
                    }
                    self.gives.push((peer, header.give));
                    self.takes.push((peer, header.take));
                }
            }
            if let (Some(_), Some(error)) = (&first, &gone) {
                return Err(error.clone());
            }
        }
        Ok(first.map(|first| Header { give: hull(&self.gives), take: hull(&self.takes), ..first }))
    }

    /// Makes sure that every byte of the vector is given, so that none is left over from an earlier operation.
    fn check(&self, header: &Header) -> Result {
        let mut given = self.gives.iter().map(|(_, range)| range).filter(|range| !range.is_empty());
        let adjacent = header.subject.reduction.is_some()
            || given
                .try_fold(header.give.start, |end, range| (range.start == end).then_some(range.end))
                .is_some();
        let complete = self.place.parent.is_some() || header.give.len() == header.len;
        if adjacent && complete { Ok(()) } else { refuse("a slice that does not fit with the others") }
    }

    /// The low-latency mode.
    async fn exchange(&self, link: &impl Link, header: &Header) -> Result {
        let (children, room) = (self.gives.len(), |at: usize| self.boxes.chunk(at, BOX));
        let data = |at: usize, range: &std::ops::Range<usize>| Piece {
            offset: range.start,
            span: room(at).part(Header::SIZE, range.len()),
        };
        let mut result = data(children, &header.give);
        let operands = self.gives.iter().enumerate().map(|(child, (_, range))| data(child, range));
        combine(link, header.subject.reduction.is_some(), result, operands);
        if let Some(parent) = self.place.parent {
            result = data(children + 1, &header.take);
            let answer = link.receive(parent, result.span)?;
            link.finish(link.send(parent, header.store(link, room(children)))?).await?;
            link.finish(answer).await?;
        }
        let sends = self.takes.iter().map(|(peer, range)| link.send(*peer, result.within(range).span));
        for transfer in sends.collect::<Result<Vec<_>>>()? {
            link.finish(transfer).await?;
        }
        Ok(())
    }

    /// The streaming mode.
    async fn stream(&self, link: &impl Link, header: &Header) -> Result {
        let reduces = header.subject.reduction.is_some();
        let Some(parent) = self.place.parent else {
            return relay(link, reduces, &self.gives, &self.takes, self.up).await;
        };
        let announcement = link.send(parent, header.store(link, self.boxes.chunk(self.gives.len(), BOX)))?;
        let (give, take) = ([(parent, header.give.clone())], [(parent, header.take.clone())]);
        let up = || relay(link, reduces, &self.gives, &give, self.up);
        join(up, || relay(link, false, &take, &self.takes, self.down)).await?;
        link.finish(announcement).await.map(drop)
    }
}

/// The header that starts a message of `len` bytes.
fn read(link: &impl Link, inbox: Span, len: usize) -> Result<Header> {
    if len < Header::SIZE {
        return refuse("a truncated header");
    }
    let mut words = [0; Header::WORDS];
    link.load(inbox, &mut words);
    let header = Header::parse(words).or_else(refuse)?;
    if len == header.message_len() { Ok(header) } else { refuse("a message of the wrong length") }
}
