//! One set of job-wide settings for a team, even where the launcher gave them to only some of its ranks.
//!
//! A team uses the settings that stem from the lowest rank of the job, and its members keep them for later
//! teams. So rank 0's reach every rank that has shared a team with it, and any team agrees, with or without it.

use std::sync::{Arc, Mutex, Once};

use bytemuck::{Pod, Zeroable};

use super::Bootstrap;
use super::join::exchange;
use crate::settings::{ALL, Scope, Setting};
use crate::text::{counted, say};
use crate::topology::digest;
use crate::{Reason, Settings};

/// The most bytes that one round of passing the settings gathers, since a bootstrap has no broadcast.
const ROUND: usize = 16 << 20;

/// What a process says about the job-wide settings that it holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Claim {
    digest: u64,
    /// The job's rank that they stem from, or the largest number if there is no telling.
    source: u32,
    /// The length of their text.
    len: u32,
}

/// A process's settings, with the job-wide ones of some source.
#[derive(Clone)]
pub(super) struct Held {
    pub claim: Claim,
    pub settings: Arc<Settings>,
}

fn job_wide() -> impl Iterator<Item = &'static Setting> {
    ALL.iter().filter(|setting| setting.scope == Scope::JobWide)
}

fn text_of(settings: &Settings) -> String {
    job_wide().map(|setting| setting.value(settings)).collect::<Vec<_>>().join("\0")
}

/// The settings that a process brings to its next team.
pub(crate) struct Accord(Mutex<Held>);

impl Accord {
    pub fn new(settings: &Settings) -> Self {
        let (text, source) = (text_of(settings), settings.rank.map_or(u32::MAX, |rank| rank as u32));
        let claim = Claim { digest: digest(&text), source, len: text.len() as u32 };
        Self(Mutex::new(Held { claim, settings: Arc::new(settings.clone()) }))
    }

    pub(super) fn held(&self) -> Held {
        self.0.lock().unwrap().clone()
    }

    /// The team's settings, given what this process and then each rank claimed. Collective.
    pub(super) fn settle(
        &self,
        bootstrap: &dyn Bootstrap,
        mine: Held,
        claims: impl Iterator<Item = Claim> + Clone,
    ) -> Result<Arc<Settings>, Reason> {
        let lowest = claims.clone().enumerate().min_by_key(|(_, claim)| claim.source);
        let (giver, claim) = lowest.expect("a team has a rank");
        let mut settings = mine.settings;
        if claims.into_iter().any(|other| other.digest != claim.digest) {
            settings = Arc::new(adopt(bootstrap, &settings, giver, claim)?);
        }
        let mut held = self.0.lock().unwrap();
        if claim.source < held.claim.source || (claim.source == held.claim.source && giver < bootstrap.rank())
        {
            *held = Held { claim, settings: settings.clone() };
        }
        Ok(settings)
    }
}

/// `own` with the job-wide settings of the team's rank `giver`, which says so. Collective.
#[cold]
fn adopt(bootstrap: &dyn Bootstrap, own: &Settings, giver: usize, claim: Claim) -> Result<Settings, Reason> {
    let mut text = text_of(own).into_bytes();
    text.resize(claim.len as usize, 0);
    for piece in text.chunks_mut((ROUND / bootstrap.ranks()).max(1)) {
        let mut all = vec![0; piece.len() * bootstrap.ranks()];
        bootstrap.allgather(piece, &mut all)?;
        piece.copy_from_slice(&all[giver * piece.len()..][..piece.len()]);
    }

    let source = format!("rank {}", if claim.source == u32::MAX { giver } else { claim.source as usize });
    let (mut settings, mut changed) = (Settings { rules: Vec::new(), ..own.clone() }, 0u64);
    for (number, (setting, value)) in job_wide().zip(String::from_utf8_lossy(&text).split('\0')).enumerate() {
        changed |= u64::from(setting.value(own) != value) << number;
        if setting.set(&mut settings, value, &source).is_err() {
            changed = u64::MAX;
        }
    }
    let changes = exchange(bootstrap, changed)?;
    if changes.contains(&u64::MAX) {
        return Err("the ranks' settings differ, and a rank cannot use rank 0's");
    }
    static SAID: Once = Once::new();
    if bootstrap.rank() == giver {
        let any = changes.iter().fold(0, |all, changed| all | changed);
        let names = job_wide().enumerate().filter(|(number, _)| any >> number & 1 == 1);
        let names = names.map(|(_, setting)| setting.variable()).collect::<Vec<_>>().join(" and ");
        let others = counted(changes.iter().filter(|&&changed| changed != 0).count(), "rank");
        let hint = "a launcher may not forward variables unless told to (Open MPI: -x NAME)";
        SAID.call_once(|| {
            say(format_args!("{names} differed on {others}, so all use that of {source}; {hint}"))
        });
    }
    Ok(settings)
}
