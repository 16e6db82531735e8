//! A team of one rank has nobody to talk to.

use crate::{Call, Collective, Info, Limits, Memory, Parameters, Result};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "alone",
    summary: "Copies the input of a team's only rank to its output.",
    collectives: &Collective::ALL,
    limits: |shape| (shape.ranks == 1).then_some(Limits::NONE),
};

/// Runs the only rank's part.
pub async fn run(memory: &impl Memory, call: &Call<'_>, _: &Parameters) -> Result {
    if call.collective != Collective::Exscan {
        super::keep(memory, call, 0, call.output(), call.input())?;
    }
    Ok(())
}
