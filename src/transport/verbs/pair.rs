//! A reliable connection to one peer on one rail: making it, and the path that it takes.

use std::io;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use ibverbs_sys::*;

use super::library::{Owned, checked, verbs};
use super::rail::Rail;
use crate::Settings;
use crate::transport::address::SLOTS;
use crate::transport::frame::CARDS;
use crate::transport::network::peer_timeout;
use crate::transport::random;

/// The most work requests that one pair has outstanding.
pub const DEPTH: usize = 64;
/// How many bytes are asked to go inside a work request.
pub const INLINE: usize = 256;
/// The most that the retry count can be. As the count for a receiver that is not ready, it means for ever.
const RETRIES: u8 = 7;
/// The code for 0.64 ms, the wait before a receiver that was not ready is tried again.
const NOT_READY_WAIT: u8 = 12;
/// `IBV_QPF_GRH_REQUIRED`, among a port's flags.
const NEEDS_GLOBAL_HEADER: u8 = 1;

/// What the user has said about paths.
#[derive(Clone, Copy)]
pub struct Path {
    service_level: u8,
    traffic_class: u8,
    mtu: ibv_mtu,
    timeout: u8,
    global_header: bool,
}

impl Path {
    pub fn new(settings: &Settings) -> Self {
        // A try lasts 4.096 µs times 2 to this power, and an adapter may take longer: aim at half the limit or so.
        let one_try = peer_timeout(settings) * 5 / 8 / (u32::from(RETRIES) + 1);
        Self {
            service_level: settings.verbs_service_level.0 as u8,
            traffic_class: settings.verbs_traffic_class.0 as u8,
            mtu: settings.verbs_mtu.clamp(256, 4096).ilog2() - 8 + IBV_MTU_256,
            global_header: settings.verbs_global_header,
            timeout: (one_try.div_duration_f64(Duration::from_nanos(4096)).log2() as u8).clamp(1, 31),
        }
    }
}

/// What the other end must know of a pair.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Card {
    gid: [u8; 16],
    pub number: u32,
    /// The sequence number of its first packet.
    first: u32,
    mtu: u32,
    lid: u16,
    /// How many reads it serves at once.
    reads: u8,
    infiniband: u8,
}

const _: () = assert!(SLOTS * size_of::<Card>() <= CARDS);

pub struct Pair {
    pub raw: Owned<ibv_qp>,
    pub card: Card,
    /// How many bytes can go inside a work request.
    pub inline: usize,
}

impl Pair {
    /// The pair must be dropped before `rail`.
    pub fn new(rail: &Rail, path: Path) -> io::Result<Self> {
        let create = |inline: usize| {
            let mut shape = ibv_qp_init_attr {
                send_cq: rail.completions.raw(),
                recv_cq: rail.completions.raw(),
                srq: rail.receives.raw(),
                qp_type: ibv_qp_type::IBV_QPT_RC,
                cap: ibv_qp_cap {
                    max_send_wr: DEPTH as u32,
                    max_send_sge: 1,
                    max_inline_data: inline as u32,
                    ..Default::default()
                },
                ..Default::default()
            };
            // SAFETY: the rail's objects are live, and outlive the pair.
            let raw = unsafe {
                Owned::new((verbs().ibv_create_qp)(rail.domain.raw.raw(), &mut shape), verbs().ibv_destroy_qp)
            };
            raw.map(|raw| (raw, INLINE.min(shape.cap.max_inline_data as usize)))
        };
        // No query tells how much an adapter can inline.
        let (raw, inline) = create(INLINE).or_else(|_| create(INLINE / 4)).or_else(|_| create(0))?;
        let port = &rail.port;
        let card = Card {
            gid: rail.gid.1.octets(),
            // SAFETY: the pair is live.
            number: unsafe { (*raw.raw()).qp_num },
            first: random::<u32>() >> 8,
            mtu: port.state.active_mtu.min(path.mtu),
            lid: port.state.lid,
            reads: port.limits.max_qp_rd_atom.min(port.limits.max_qp_init_rd_atom).clamp(1, 16) as u8,
            infiniband: port.is_infiniband().into(),
        };
        let pair = Self { raw, card, inline };
        let access = ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        pair.modify(
            ibv_qp_state::IBV_QPS_INIT,
            ibv_qp_attr_mask::IBV_QP_PKEY_INDEX
                | ibv_qp_attr_mask::IBV_QP_PORT
                | ibv_qp_attr_mask::IBV_QP_ACCESS_FLAGS,
            ibv_qp_attr {
                pkey_index: rail.partition,
                port_num: port.number,
                qp_access_flags: access.0,
                ..Default::default()
            },
        )?;
        Ok(pair)
    }

    fn modify(
        &self,
        state: ibv_qp_state::Type,
        mask: ibv_qp_attr_mask,
        mut attributes: ibv_qp_attr,
    ) -> io::Result<()> {
        attributes.qp_state = state;
        let mask = mask | ibv_qp_attr_mask::IBV_QP_STATE;
        // SAFETY: the pair is live, and the attributes are read during the call.
        checked(unsafe { (verbs().ibv_modify_qp)(self.raw.raw(), &mut attributes, mask.0 as i32) })
    }

    /// Makes it ready to receive from the pair of `theirs`, and to send once that is ready too.
    pub fn connect(&self, rail: &Rail, path: Path, theirs: &Card) -> io::Result<()> {
        use ibv_qp_attr_mask as Mask;
        let (ours, port) = (&self.card, &rail.port);
        if ours.infiniband != theirs.infiniband {
            return Err(io::Error::other("one port is InfiniBand and the other Ethernet"));
        }
        let routed = path.global_header
            || ours.gid[..8] != theirs.gid[..8]
            || port.state.flags & NEEDS_GLOBAL_HEADER != 0;
        let grh = ibv_global_route {
            dgid: ibv_gid { raw: theirs.gid },
            flow_label: 0,
            sgid_index: rail.gid.0,
            hop_limit: u8::MAX,
            traffic_class: path.traffic_class,
        };
        let attributes = ibv_qp_attr {
            ah_attr: ibv_ah_attr {
                grh,
                dlid: theirs.lid,
                sl: path.service_level,
                is_global: (routed || !port.is_infiniband()).into(),
                port_num: port.number,
                ..Default::default()
            },
            path_mtu: ours.mtu.min(theirs.mtu),
            dest_qp_num: theirs.number,
            rq_psn: theirs.first,
            max_dest_rd_atomic: ours.reads,
            min_rnr_timer: NOT_READY_WAIT,
            sq_psn: ours.first,
            max_rd_atomic: ours.reads.min(theirs.reads),
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            timeout: path.timeout,
            ..Default::default()
        };
        let to_receive = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        let to_send = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_TIMEOUT;
        self.modify(ibv_qp_state::IBV_QPS_RTR, to_receive, attributes)?;
        self.modify(ibv_qp_state::IBV_QPS_RTS, to_send, attributes)
    }

    /// Stops all its work. What was outstanding completes with an error.
    pub fn stop(&self) {
        let _ = self.modify(ibv_qp_state::IBV_QPS_ERR, ibv_qp_attr_mask(0), ibv_qp_attr::default());
    }
}
