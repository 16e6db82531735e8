//! A team of one rank has nobody to talk to.

use super::same_length;
use crate::{Call, Collective, Info, Limits, Memory, Parameters, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "alone",
    summary: "Copies the input of a team's only rank to its output.",
    collectives: &Collective::ALL,
    limits: |shape| (shape.ranks == 1).then_some(Limits::NONE),
};

/// The one copy that the call comes to, as its target and source.
#[inline]
pub fn movement(call: &Call) -> Result<Option<(Span, Span)>> {
    if call.collective == Collective::Exscan {
        return Ok(None);
    }
    same_length(call, 0, call.output(), call.input())?;
    Ok(Some((call.output(), call.input())))
}

/// Runs the only rank's part.
pub async fn run(memory: &impl Memory, call: &Call<'_>, _: &Parameters) -> Result {
    if let Some((to, from)) = movement(call)? {
        memory.copy(to, from);
    }
    Ok(())
}
