//! Teams made from teams, as in OpenSHMEM and MPI.
//!
//! A new team is set up by a few allgathers among its ranks, which travel over the parent. The teams of one split
//! need different numbers of them, so the parent's ranks go through rounds together until none wants another.

use std::cell::RefCell;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::Communicator;
use super::member::{AbortOnPanic, Member};
use crate::topology::digest;
use crate::transport::Channel;
use crate::{Bootstrap, Error, Reason, Result, Team};

/// What a rank asks of a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wish {
    /// A digest of the arguments that must be equal on all ranks.
    kind: u64,
    joins: u64,
    color: u64,
    key: i64,
}

/// What a rank says in one round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Turn {
    /// How many bytes it gives, or [`DONE`]. More than fit here follow in a second allgather.
    len: i64,
    bytes: [u8; INLINE],
}

const DONE: i64 = -1;
/// Enough for the only exchange of ranks that know each other.
const INLINE: usize = 96;

impl Communicator {
    /// A new communicator of the same ranks, whose calls are independent of this one's. Collective.
    pub fn dup(&mut self) -> Result<Self> {
        self.birth.check()?;
        let team = Founders { parent: self, rank: self.rank, ranks: None, failure: None.into() }.found()?;
        Ok(Self::new(Member::new(team, self.member.job.clone(), self.member.numbers.clone())))
    }

    /// The ranks that give the same `color`, ordered by `key` and then by rank. A rank without a colour gets
    /// `None`. Collective.
    pub fn split(&mut self, color: Option<usize>, key: isize) -> Result<Option<Self>> {
        self.divide(digest("color"), color, key)
    }

    /// The ranks that share memory with this one, in their order here. Collective.
    pub fn split_shared(&mut self) -> Result<Self> {
        let node = self.team().state().roster.placement.node_of(self.rank);
        self.divide_all(digest("shared"), node)
    }

    /// The `size` ranks `start`, `start + stride` and so on, in that order. Other ranks get `None`. Collective.
    pub fn split_strided(&mut self, start: usize, stride: isize, size: usize) -> Result<Option<Self>> {
        let (first, step, ranks) = (start as i128, stride as i128, self.ranks as i128);
        let fits = |rank: i128| (0..ranks).contains(&rank);
        if !(1..=self.ranks).contains(&size)
            || !fits(first)
            || !fits(first + step * (size as i128 - 1))
            || stride == 0 && size > 1
        {
            return Err(Error::Invalid(format!(
                "split_strided: start {start}, stride {stride} and size {size} do not name different ranks from 0 to {}",
                ranks - 1
            )));
        }
        let place = (0..size).find(|&place| first + step * place as i128 == self.rank as i128);
        self.divide(digest((start, stride, size)), place.map(|_| 0), place.unwrap_or(0) as isize)
    }

    /// This rank's row and its column, with the ranks laid out in rows of `width`. The last row may be short.
    /// Collective.
    pub fn split_2d(&mut self, width: usize) -> Result<(Self, Self)> {
        if width == 0 {
            return Err(Error::Invalid("split_2d: a row needs a width of at least 1".into()));
        }
        let kind = digest(width.min(self.ranks));
        // One row may fail alone, and the others' ranks go on to the columns.
        let (row, column) =
            (self.divide_all(kind, self.rank / width), self.divide_all(kind, self.rank % width));
        Ok((row?, column?))
    }

    /// The rank in `other` of the process that is `rank` here, if it is in both.
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        let is_same_job = Arc::ptr_eq(&self.member.job, &other.member.job);
        other.member.rank_of(*self.member.numbers.get(rank).filter(|_| is_same_job)?)
    }

    /// The rank in the whole job of the process that is `rank` here.
    pub fn world_rank(&self, rank: usize) -> Option<usize> {
        self.member.numbers.get(rank).map(|&number| number as usize)
    }

    fn divide_all(&mut self, kind: u64, color: usize) -> Result<Self> {
        Ok(self.divide(kind, Some(color), 0)?.expect("a rank with a colour gets a team"))
    }

    fn divide(&mut self, kind: u64, color: Option<usize>, key: isize) -> Result<Option<Self>> {
        self.birth.check()?;
        let wish =
            Wish { kind, joins: color.is_some().into(), color: color.unwrap_or(0) as u64, key: key as i64 };
        let wishes = self.exchange(wish)?;
        if let Some(rank) = wishes.iter().position(|other| other.kind != wishes[0].kind) {
            return Err(Error::Invalid(format!("split: rank 0 and rank {rank} ask for different splits")));
        }
        let is_fellow =
            |&rank: &usize| color.is_some() && (wishes[rank].joins, wishes[rank].color) == (1, wish.color);
        let mut ranks: Vec<usize> = (0..self.ranks).filter(is_fellow).collect();
        ranks.sort_by_key(|&rank| wishes[rank].key);

        let place = ranks.iter().position(|&rank| rank == self.rank);
        let founded = place.map(|rank| {
            let team = Founders { parent: self, rank, ranks: Some(&ranks), failure: None.into() }.found()?;
            let numbers = ranks.iter().map(|&rank| self.member.numbers[rank]).collect();
            Ok(Self::new(Member::new(team, self.member.job.clone(), numbers)))
        });
        let founded = founded.transpose();
        loop {
            match self.round(None, &[], &mut []) {
                Ok(true) => {}
                last => return founded.and_then(|team| last.map(|_| team)),
            }
        }
    }

    /// Gives `mine` to the others, and fills `all` from `ranks`. Says whether any rank gave something.
    fn round(&self, mine: Option<&[u8]>, ranks: &[usize], all: &mut [u8]) -> Result<bool> {
        let (mut turn, given) = (Turn::zeroed(), mine.unwrap_or_default());
        turn.len = mine.map_or(DONE, |mine| mine.len() as i64);
        turn.bytes.iter_mut().zip(given).for_each(|(to, &from)| *to = from);
        let turns = self.exchange(turn)?;
        let Ok(longest) = usize::try_from(turns.iter().fold(DONE, |longest, turn| longest.max(turn.len)))
        else {
            return Ok(false);
        };
        let mut long = Vec::new();
        if longest > INLINE {
            let mut padded = given.to_vec();
            padded.resize(longest, 0);
            long.resize(longest * self.ranks, 0);
            self.allgather_quietly(&padded, &mut long)?;
        }
        for (place, &rank) in ranks.iter().enumerate() {
            if turns[rank].len != turn.len {
                return Err(Error::Failed(format!("rank {rank} gave up on the new team")));
            }
            let from = if long.is_empty() { &turns[rank].bytes } else { &long[rank * longest..] };
            all[place * given.len()..][..given.len()].copy_from_slice(&from[..given.len()]);
        }
        Ok(true)
    }

    fn exchange<T: Pod>(&self, mine: T) -> Result<Vec<T>> {
        AbortOnPanic::around(|| self.team().tell_all(mine))
    }

    /// An allgather that the report does not count. Its callers come from a method that has `&mut self`.
    fn allgather_quietly(&self, mine: &[u8], all: &mut [u8]) -> Result {
        AbortOnPanic::around(|| self.team().allgather_uncounted(mine, all))
    }
}

/// The ranks of a new team, while they set it up.
struct Founders<'a> {
    parent: &'a Communicator,
    rank: usize,
    /// Their ranks in the parent, or `None` where they are all of it and no other team is being made.
    ranks: Option<&'a [usize]>,
    failure: RefCell<Option<Error>>,
}

impl Founders<'_> {
    fn found(self) -> Result<Team> {
        Team::join(self.parent.context(), &self).map_err(|reason| {
            self.failure.take().unwrap_or_else(|| Error::Failed(format!("cannot make a team: {reason}")))
        })
    }
}

impl Bootstrap for Founders<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks.map_or(self.parent.ranks, <[_]>::len)
    }

    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> std::result::Result<(), Reason> {
        let outcome = match self.ranks {
            Some(ranks) => self.parent.round(Some(mine), ranks, all).map(drop),
            None => self.parent.allgather_quietly(mine, all),
        };
        outcome.map_err(|error| {
            self.failure.replace(Some(error));
            "the parent team failed"
        })
    }

    fn channel(&self) -> std::result::Result<Box<dyn Channel>, Reason> {
        Err("no transport works between all the ranks")
    }
}
