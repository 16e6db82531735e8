//! Runs a call on mirrors of its device buffers, segment by segment where all ranks have agreed to.
//!
//! ```text
//! device to host   | 0 | 1 | 2 |
//! the algorithm        | 0 | 1 | 2 |
//! host to device           | 0 | 1 | 2 |
//! ```

use std::future::poll_fn;

use tiercoll_algorithms::Collective::{self, *};
use tiercoll_algorithms::node::alone;

use super::device::{Device, Stream};
use super::driver::Driver;
use super::mirror::{Mirror, first_on_device};
use super::work::Work;
use crate::{Call, Result};

/// Whether the collective treats each element by itself, so that a call is the same as one on each segment.
pub fn is_divisible(collective: Collective) -> bool {
    matches!(collective, Bcast | Reduce | Allreduce | Scan | Exscan)
}

/// Segment `index` of a divisible call.
pub fn segment(call: &Call, index: usize, size: usize) -> Call<'static> {
    let (input, output) = (call.input().chunk(index, size), call.output().chunk(index, size));
    Call::new(call.collective, call.root, call.element, input, output)
}

/// Takes `count` segments through three stages, so that each overlaps its neighbours' other two.
/// `begin` enqueues a segment's first stage, `work` does its second and enqueues its third, and `end` awaits that.
/// What is still under way after an error is left in `live`.
pub async fn pipeline<T>(
    live: &mut Vec<T>,
    count: usize,
    begin: impl Fn(usize, &mut Vec<T>) -> Result,
    work: impl AsyncFn(usize, &T) -> Result,
    end: impl AsyncFn(&T) -> Result,
) -> Result {
    begin(0, live)?;
    for index in 0..count {
        if index + 1 < count {
            begin(index + 1, live)?;
        }
        work(index, &live[index.min(1)]).await?;
        if index > 0 {
            end(&live[0]).await?;
            live.remove(0);
        }
    }
    end(&live[0]).await
}

/// A segment's mirror and its stream, which comes first so that its drop guards the mirror's memory.
struct Staged(Stream, Mirror);

impl Work<'_> {
    /// Runs the call in segments of `size`, or whole if there is none.
    pub(super) async fn stage(&self, size: Option<usize>) -> Result {
        let (rank, ranks) = (self.team.roster.rank, self.team.roster.shape.ranks);
        let part = |index| size.map_or(*self.call, |size| segment(self.call, index, size));
        let driver = Driver::known();
        let found = driver.and_then(|driver| Some((driver, first_on_device(driver, self.call, ranks)?)));
        let device = found.map(|(driver, span)| Device::of(driver, span.address())).transpose()?;

        let begin = |index, live: &mut Vec<Option<Staged>>| {
            let stage = |device: &std::sync::Arc<Device>| {
                let staged = Staged(device.stream()?, Mirror::new(device, &part(index), rank, ranks)?);
                // SAFETY: the call's buffers outlive `staged`, whose drop waits for the stream.
                unsafe { staged.1.load(&staged.0) }.map(|()| staged)
            };
            live.push(device.as_ref().map(stage).transpose()?);
            Ok(())
        };
        let end = async |staged: &Option<Staged>| match staged {
            Some(Staged(stream, _)) => poll_fn(|_| stream.poll()).await,
            None => Ok(()),
        };
        let work = async |index, staged: &Option<Staged>| {
            end(staged).await?;
            let call = staged.as_ref().map_or(part(index), |staged| staged.1.call());
            self.team.execute_uncounted(&self.plan, &call, self.reduction).await?;
            // SAFETY: as above.
            staged.as_ref().map_or(Ok(()), |Staged(stream, mirror)| unsafe { mirror.store(stream) })
        };
        let count = size.map_or(1, |size| self.call.bytes.div_ceil(size));
        pipeline(&mut Vec::new(), count, begin, work, end).await?;
        device.inspect(|device| device.trim());
        Ok(())
    }
}

/// Enqueues the one copy that a call of a team's only rank comes to.
///
/// # Safety
/// The call's buffers stay valid until the stream has passed it.
pub unsafe fn copy_alone(stream: &Stream, call: &Call) -> Result {
    // SAFETY: the caller's promise.
    unsafe { stream.copy(alone::movement(call)?.filter(|(to, from)| to != from)) }
}
