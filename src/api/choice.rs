//! Each collective's latest plan and kernel. A small call would feel the cost of looking them up again.

use super::arguments::Arguments;
use super::member::{AbortOnPanic, Member};
use super::operator::Operator;
use crate::{Call, Collective, Element, Error, Op, Plan, Reduction, Result};

/// All that a plan and a kernel depend on, beside the collective and the team.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    bytes: usize,
    element: usize,
    predefined: Option<(Element, Op)>,
}

struct Choice<'a> {
    plan: Plan,
    reduction: Reduction<'a>,
}

// SAFETY: those that are kept have a kernel or no operation, and neither belongs to a thread.
unsafe impl Send for Choice<'static> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Choice<'static> {}

/// A result that fits a register. Copying a wide one just after it was written stalls the processor.
type Narrow = std::result::Result<(), Box<Error>>;

/// One communicator's choices, by collective.
#[derive(Default)]
pub(super) struct Choices(Box<[Option<(Key, Choice<'static>)>; Collective::ALL.len()]>);

impl Choices {
    /// Makes the blocking `call`, which `arguments` came to.
    ///
    /// # Safety
    /// As for [`Team::run`](crate::Team::run), and `member` is always the same.
    #[inline(always)]
    pub unsafe fn run(&mut self, member: &Member, arguments: &Arguments, call: &Call) -> Result {
        let predefined = match arguments.operator {
            Some(Operator::Predefined(element, op)) => Some((element, op)),
            _ => None,
        };
        let key = Key { bytes: call.bytes, element: call.element, predefined };
        let latest = &mut self.0[arguments.collective as usize];
        // SAFETY: the caller's promises; a choice is that of a call with the same key.
        let outcome = unsafe {
            match latest {
                Some((known, choice)) if *known == key => run(member, choice, call),
                _ => choose_and_run(member, (latest, key), call, &arguments.reduction()?),
            }
        };
        outcome.map_err(|error| *error)
    }
}

#[inline(never)]
unsafe fn choose_and_run(
    member: &Member,
    (latest, key): (&mut Option<(Key, Choice<'static>)>, Key),
    call: &Call,
    reduction: &Reduction,
) -> Narrow {
    let plan = *member.plan(call, reduction);
    let reduction = match *reduction {
        Reduction::None => Reduction::None,
        Reduction::Kernel(kernel, element, op) => Reduction::Kernel(kernel, element, op),
        // A key cannot tell the program's operations apart, so they are not kept.
        // SAFETY: the caller's promises.
        reduction => return unsafe { run(member, &Choice { plan, reduction }, call) },
    };
    // SAFETY: as above.
    unsafe { run(member, &latest.insert((key, Choice { plan, reduction })).1, call) }
}

/// [`Team::run`](crate::Team::run), with its safety rules. It is neither generic nor inlined, so no caller
/// compiles the engine again.
#[inline(never)]
unsafe fn run(member: &Member, choice: &Choice, call: &Call) -> Narrow {
    AbortOnPanic::around(|| {
        // SAFETY: the caller's promises.
        unsafe { member.team.run(&choice.plan, call, choice.reduction) }.map_err(Box::new)
    })
}
