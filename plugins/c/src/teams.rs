//! Joining a job, and making teams.

use std::ffi::{c_char, c_int, c_void};

use tiercoll::{Communicator, Error, Result, UniqueId};

use crate::status::{Out, fail, free, given, guard, invalid, lent, natural, null, text, tiercoll_status};

/// This process's place in a team, whose ranks make the same calls in the same order.
pub struct tiercoll_team(pub(crate) Communicator);

/// Room for a unique id's text and its final zero.
pub const TIERCOLL_UNIQUE_ID_SIZE: usize = 128;

/// The colour of a rank that joins no team, and the rank of a process that is not in a team.
pub const TIERCOLL_NONE: c_int = -1;

/// Fills `all` with every rank's `size` bytes at `mine`, in rank order, and returns 0.
pub type tiercoll_exchange = Option<
    unsafe extern "C" fn(mine: *const c_void, all: *mut c_void, size: usize, context: *mut c_void) -> c_int,
>;

/// The communicator behind the argument `team`.
///
/// # Safety
/// It is null, or a team that no other thread is using.
#[inline(always)]
pub(crate) unsafe fn communicator<'a>(team: *mut tiercoll_team) -> Result<&'a mut Communicator> {
    // SAFETY: the caller's promise.
    unsafe { given(team, "team") }.map(|team| &mut team.0)
}

/// Hands the team that `make` gives, or null, to the argument `name`.
///
/// # Safety
/// `place` is null or writable.
unsafe fn hand_over(
    place: *mut *mut tiercoll_team,
    name: &str,
    make: impl FnOnce() -> Result<Option<Communicator>>,
) -> tiercoll_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let out = unsafe { Out::handle(place, name) }?;
        make().map(|made| made.into_iter().for_each(|made| out.give(tiercoll_team(made))))
    })
}

/// Joins the job that started this process, through PMIx, PMI-2 or TIERCOLL_UNIQUE_ID, or else makes a job of one.
/// `*world` is the team of all its ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_init(world: *mut *mut tiercoll_team) -> tiercoll_status {
    // SAFETY: the program passes null or a valid pointer.
    unsafe { hand_over(world, "world", || Communicator::init().map(Some)) }
}

/// Makes the id of a new job, as text in `id`, which has `room` bytes. This process must live until the ranks have
/// joined. Whoever has the id can join the job, so pass it as you would a password.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_unique_id(id: *mut c_char, room: usize) -> tiercoll_status {
    guard(|| {
        if id.is_null() {
            return Err(null("id"));
        } else if room < TIERCOLL_UNIQUE_ID_SIZE {
            return Err(invalid(format_args!("an id needs {TIERCOLL_UNIQUE_ID_SIZE} bytes, but has {room}")));
        }
        let mut bytes = UniqueId::new()?.to_string().into_bytes();
        assert!(bytes.len() < TIERCOLL_UNIQUE_ID_SIZE, "an id outgrew its room");
        bytes.resize(TIERCOLL_UNIQUE_ID_SIZE, 0);
        // SAFETY: the program has that much room.
        unsafe { id.copy_from(bytes.as_ptr().cast(), bytes.len()) };
        Ok(())
    })
}

/// Joins the job of `id` as `rank` of `ranks`, and waits for the others for at most TIERCOLL_JOIN_TIMEOUT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_join(
    id: *const c_char,
    rank: c_int,
    ranks: c_int,
    world: *mut *mut tiercoll_team,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers.
    unsafe {
        hand_over(world, "world", || {
            let id = text(id, "id")?.parse().map_err(invalid)?;
            Communicator::join(&id, natural(rank, "rank")?, natural(ranks, "ranks")?).map(Some)
        })
    }
}

/// Makes a job of the `ranks` processes that `exchange` reaches, such as those of an MPI communicator.
/// `exchange` is given `context`, and is not called after the return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_join_by_allgather(
    exchange: tiercoll_exchange,
    context: *mut c_void,
    rank: c_int,
    ranks: c_int,
    world: *mut *mut tiercoll_team,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers, and vouches for its function.
    unsafe {
        hand_over(world, "world", || {
            let exchange = exchange.ok_or_else(|| null("exchange"))?;
            let allgather = |mine: &[u8], all: &mut [u8]| match exchange(
                mine.as_ptr().cast(),
                all.as_mut_ptr().cast(),
                mine.len(),
                context,
            ) {
                0 => Ok(()),
                code => Err(format!("it returned {code}")),
            };
            Communicator::join_by_allgather(natural(rank, "rank")?, natural(ranks, "ranks")?, allgather)
                .map(Some)
        })
    }
}

/// Frees a team, unless `*team` is NULL, and clears `*team`. It waits for no other rank. Requests keep their team,
/// and the job ends with the last team or request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_free(team: *mut *mut tiercoll_team) -> tiercoll_status {
    // SAFETY: the program passes null or a valid pointer, to null or a team.
    guard(|| unsafe { given(team, "team").map(|team| free(team)) })
}

/// Gives up on a team. Its calls under way and all later ones fail with `why`, here and on the ranks that wait for
/// this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_abort(
    team: *mut tiercoll_team,
    why: *const c_char,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers.
    guard(|| unsafe { communicator(team).and_then(|team| text(why, "why").map(|why| team.abort(&why))) })
}

/// The number that `ask` gives, or [`TIERCOLL_NONE`] with its reason kept.
fn number(ask: impl FnOnce() -> Result<usize>) -> c_int {
    ask().map_err(fail).map_or(TIERCOLL_NONE, |number| number as c_int)
}

/// This process's rank, or TIERCOLL_NONE if `team` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_rank(team: *const tiercoll_team) -> c_int {
    // SAFETY: the program passes null or a team.
    number(|| Ok(unsafe { lent(team, "team") }?.0.rank()))
}

/// The number of ranks, or TIERCOLL_NONE if `team` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_ranks(team: *const tiercoll_team) -> c_int {
    // SAFETY: the program passes null or a team.
    number(|| Ok(unsafe { lent(team, "team") }?.0.ranks()))
}

/// The rank in `other` of the process that is `rank` in `team`, or TIERCOLL_NONE if none is in both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_translate(
    team: *const tiercoll_team,
    rank: c_int,
    other: *const tiercoll_team,
) -> c_int {
    number(|| {
        // SAFETY: the program passes null or teams.
        let (team, other) = unsafe { (lent(team, "team")?, lent(other, "other")?) };
        let found = team.0.translate(natural(rank, "rank")?, &other.0);
        found.ok_or_else(|| Error::Invalid(format!("the team has no rank {rank} that is in the other")))
    })
}

/// Makes a team of the same ranks, whose calls are independent of `team`'s. Collective, like all the splits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_dup(
    team: *mut tiercoll_team,
    made: *mut *mut tiercoll_team,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers.
    unsafe { hand_over(made, "made", || communicator(team)?.dup().map(Some)) }
}

/// Makes a team of the ranks that give the same `color`, ordered by `key` and then by rank. A rank whose colour is
/// TIERCOLL_NONE gets NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_split(
    team: *mut tiercoll_team,
    color: c_int,
    key: c_int,
    made: *mut *mut tiercoll_team,
) -> tiercoll_status {
    let color = (color != TIERCOLL_NONE).then(|| natural(color, "color")).transpose();
    // SAFETY: the program passes null or valid pointers.
    unsafe { hand_over(made, "made", || communicator(team)?.split(color?, key as isize)) }
}

/// Makes a team of the ranks that share memory with this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_split_shared(
    team: *mut tiercoll_team,
    made: *mut *mut tiercoll_team,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers.
    unsafe { hand_over(made, "made", || communicator(team)?.split_shared().map(Some)) }
}

/// Makes a team of the `size` ranks `start`, `start + stride` and so on. Other ranks get NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_split_strided(
    team: *mut tiercoll_team,
    start: c_int,
    stride: c_int,
    size: c_int,
    made: *mut *mut tiercoll_team,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers.
    unsafe {
        hand_over(made, "made", || {
            communicator(team)?.split_strided(
                natural(start, "start")?,
                stride as isize,
                natural(size, "size")?,
            )
        })
    }
}

/// Lays the ranks out in rows of `width`, of which the last may be short, and makes this rank's row and column.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_team_split_2d(
    team: *mut tiercoll_team,
    width: c_int,
    row: *mut *mut tiercoll_team,
    column: *mut *mut tiercoll_team,
) -> tiercoll_status {
    guard(|| {
        // SAFETY: the program passes null or valid pointers.
        let (row, column, team) =
            unsafe { (Out::handle(row, "row"), Out::handle(column, "column"), communicator(team)) };
        let (row, column) = (row?, column?);
        let (across, down) = team?.split_2d(natural(width, "width")?)?;
        row.give(tiercoll_team(across));
        column.give(tiercoll_team(down));
        Ok(())
    })
}
