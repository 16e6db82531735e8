//! Parcels: runs of records that say whom they are from and for, so that any rank can pass them on.
//!
//! ```text
//! record   | source (22 bits), target (22), length (20) | the block, padded to whole words |
//! notice   | source,           target,      all ones    | the length of a large block      |
//! ```

use smallvec::{SmallVec, smallvec};

use super::Group;
use super::group::Transfers;
use crate::{Memory, Rank, Result, Span};

const WORD: usize = 8;
const RANK_BITS: u32 = 22;
const NOTICE: usize = (1 << 20) - 1;

/// The most ranks that a record can tell apart.
pub const RANKS: usize = 1 << RANK_BITS;
/// The largest block that a record can hold.
pub const LARGEST: usize = NOTICE - 1;
/// The room that a receiver keeps for a parcel, which arrives in fragments of which the last is short. A parcel that
/// does not fit goes in one piece, after its length, which is shorter than any record.
const ROOM: usize = 128 << 10;

/// A few parcels.
pub type Parcels = SmallVec<[Span; 8]>;

/// One block on its way.
pub struct Record {
    pub source: usize,
    pub target: usize,
    /// The bytes of the block.
    pub len: usize,
    /// The block, unless it travels apart.
    pub block: Option<Span>,
    /// The whole record.
    span: Span,
}

/// Makes a parcel of `source`'s blocks for some targets: a notice for those above `threshold`, nothing for empty ones.
pub fn pack(
    memory: &impl Memory,
    source: usize,
    blocks: impl Iterator<Item = (usize, Span)> + Clone,
    threshold: usize,
) -> Result<Span> {
    let blocks = blocks.filter(|(_, block)| !block.is_empty());
    let room =
        |block: Span| WORD + if block.len() > threshold { WORD } else { block.len().next_multiple_of(WORD) };
    let parcel = memory.scratch(blocks.clone().map(|(_, block)| room(block)).sum())?;
    let mut offset = 0;
    for (target, block) in blocks {
        let record = parcel.part(offset, room(block));
        let header =
            |len: usize| source as u64 | (target as u64) << RANK_BITS | (len as u64) << (2 * RANK_BITS);
        if block.len() > threshold {
            memory.store(record, &[header(NOTICE), block.len() as u64]);
        } else {
            memory.store(record, &[header(block.len())]);
            if !block.len().is_multiple_of(WORD) {
                // Scratch memory may hold anything, which must not leave the process.
                memory.store(record.part(record.len() - WORD, WORD), &[0]);
            }
            memory.copy(record.part(WORD, block.len()), block);
        }
        offset += record.len();
    }
    Ok(parcel)
}

/// The records of a parcel.
pub fn records(memory: &impl Memory, mut parcel: Span) -> impl Iterator<Item = Record> {
    std::iter::from_fn(move || {
        let header = (!parcel.is_empty()).then(|| word(memory, parcel, 0))?;
        let (source, target, len) =
            (header % RANKS, (header >> RANK_BITS) % RANKS, header >> (2 * RANK_BITS));
        let (len, block, room) = match len {
            NOTICE => (word(memory, parcel, 1), None, WORD),
            _ => (len, Some(parcel.part(WORD, len)), len.next_multiple_of(WORD)),
        };
        let span = parcel.part(0, WORD + room);
        parcel = parcel.part(span.len(), usize::MAX);
        Some(Record { source, target, len, block, span })
    })
}

/// Word `index` of `span`.
pub fn word(memory: &impl Memory, span: Span, index: usize) -> usize {
    let mut word = [0];
    memory.load(span.chunk(index, WORD), &mut word);
    word[0] as usize
}

/// Sorts the records of `parcels` into `count` parcels, by the `bin` of their targets.
pub fn sort(
    memory: &impl Memory,
    parcels: &[Span],
    count: usize,
    bin: impl Fn(usize) -> usize,
) -> Result<Parcels> {
    let all = || parcels.iter().flat_map(|&parcel| records(memory, parcel));
    let mut ends: SmallVec<[usize; 8]> = smallvec![0; count];
    all().for_each(|record| ends[bin(record.target)] += record.span.len());
    let total = ends.iter().sum();
    if let Some(&only) = parcels.iter().find(|parcel| parcel.len() == total).filter(|_| ends.contains(&total))
    {
        return Ok(ends.iter().map(|&len| only.part(0, len)).collect());
    }

    let (room, mut offset) = (memory.scratch(total)?, 0);
    let mut sorted = Parcels::new();
    for end in &mut ends {
        sorted.push(room.part(offset, *end));
        (*end, offset) = (offset, offset + *end);
    }
    for record in all() {
        let end = &mut ends[bin(record.target)];
        memory.copy(room.part(*end, record.span.len()), record.span);
        *end += record.span.len();
    }
    Ok(sorted)
}

/// Sends parcels to some places, and adds one from each of `sources`, of whatever length, to `received`.
pub async fn exchange<R: Rank>(
    group: &Group<'_, R>,
    sends: impl IntoIterator<Item = (usize, Span)>,
    sources: impl Iterator<Item = usize> + Clone,
    received: &mut Parcels,
) -> Result {
    let (link, kept, size) = (group.rank, received.len(), group.fragment.clamp(ROOM / 32, ROOM));
    let (mut arrivals, mut departures) = (Transfers::<R>::new(), Transfers::<R>::new());
    for place in sources.clone() {
        received.push(link.scratch(ROOM)?);
        arrivals.push(link.receive_up_to(group.rank_at(place), received[received.len() - 1].part(0, size))?);
    }
    for (place, parcel) in sends {
        if parcel.len() < ROOM {
            for index in 0..=parcel.len() / size {
                group.send(&mut departures, place, parcel.chunk(index, size))?;
            }
        } else {
            let len = link.scratch(WORD)?;
            link.store(len, &[parcel.len() as u64]);
            group.send(&mut departures, place, len)?;
            group.send(&mut departures, place, parcel)?;
        }
    }
    for ((arrival, parcel), place) in arrivals.drain(..).zip(&mut received[kept..]).zip(sources) {
        let (peer, mut len, mut fragments) = (group.rank_at(place), link.finish(arrival).await?, 1);
        while len == fragments * size {
            len += link.finish(link.receive_up_to(peer, parcel.chunk(fragments, size))?).await?;
            fragments += 1;
        }
        *parcel = parcel.part(0, len);
        if len == WORD {
            *parcel = link.scratch(word(link, *parcel, 0))?;
            link.finish(link.receive(peer, *parcel)?).await?;
        }
    }
    group.finish(&mut departures, 0).await
}
