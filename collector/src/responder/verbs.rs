//! The responder on rdma-core, which is loaded at run time: the device does the writing.

use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use hopscope_wire::control::Requester;
use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::address::{AddressHandleAttribute, Gid};
use sideway::ibverbs::device_context::{AtomicCapability, Mtu};
use sideway::ibverbs::memory_region::MemoryRegion;
use sideway::ibverbs::protection_domain::ProtectionDomain;
use sideway::ibverbs::queue_pair::{
    BasicQueuePair, PostRecvError, QueuePair, QueuePairAttribute, QueuePairAttributeMask, QueuePairState,
};

use super::Endpoint;
use super::built_in::REMEMBERED_ATOMICS;
use super::completions::Completions;
use super::device::{self, Port};
use crate::{CollectorConfig, CollectorError, Region};

/// The code for 0.64 ms.
const NOT_READY_WAIT: u8 = 12;
const HOP_LIMIT: u8 = 64;
const MTUS: [(u32, Mtu); 5] = [
    (256, Mtu::Mtu256),
    (512, Mtu::Mtu512),
    (1024, Mtu::Mtu1024),
    (2048, Mtu::Mtu2048),
    (4096, Mtu::Mtu4096),
];

/// The fields are dropped in this order, so the device lets go of a region before it is unmapped.
pub struct VerbsResponder {
    queue_pair: Option<BasicQueuePair>,
    registrations: Vec<(Arc<MemoryRegion>, Arc<Region>)>,
    completions: Completions,
    domain: Arc<ProtectionDomain>,
    port: Port,
    access: AccessFlags,
    atomics: u8,
    receives: u32,
    traffic_class: u8,
}

/// The library's own messages say only what failed; the system's error lies at the end of their chain.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

fn failed<E: Error + 'static>(what: &str) -> impl Fn(E) -> CollectorError {
    move |error| CollectorError::Rdma(format!("cannot {what}: {}", root_cause(&error)))
}

fn post_receives(queue_pair: &mut BasicQueuePair, count: usize) -> Result<(), PostRecvError> {
    if count == 0 {
        return Ok(());
    }
    // A write with immediate data puts nothing into its receive, so these have no buffers.
    let mut receives = queue_pair.start_post_recv();
    for _ in 0..count {
        receives.construct_wr(0);
    }
    receives.post()
}

impl VerbsResponder {
    pub fn open(config: &CollectorConfig) -> Result<Self, CollectorError> {
        let port = device::choose(config)?;
        let device = port.context.query_device().map_err(failed("query the device"))?;
        let mut access = AccessFlags::LocalWrite | AccessFlags::RemoteWrite;
        if device.atomic_capability() != AtomicCapability::None {
            access |= AccessFlags::RemoteAtomic;
        }
        Ok(Self {
            queue_pair: None,
            registrations: Vec::new(),
            completions: Completions::new(&port.context, config.receives + 1)
                .map_err(failed("make a completion queue for collector.receives"))?,
            domain: port.context.alloc_pd().map_err(failed("make a protection domain"))?,
            port,
            access,
            atomics: device.max_qp_rd_atom().clamp(0, REMEMBERED_ATOMICS as i32) as u8,
            receives: config.receives,
            traffic_class: config.dscp << 2,
        })
    }

    pub fn atomics(&self) -> u32 {
        if self.access.contains(AccessFlags::RemoteAtomic) { self.atomics.into() } else { 0 }
    }

    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.completions.alarm.as_fd()
    }

    #[allow(unsafe_code)]
    pub fn register(&mut self, region: &Arc<Region>) -> Result<(u64, u32), CollectorError> {
        // SAFETY: the range is the region's, which is kept beside the registration and dropped after it. It is
        // read only through atomics, and every copy is checked, so the device may write at any time.
        let registration = unsafe { self.domain.reg_mr(region.address(), region.size(), self.access) };
        let registration = registration.map_err(|error| {
            CollectorError::Rdma(format!(
                "cannot register the collector's memory: {}. All of it is locked into RAM, so raise the memlock limit \
                 (`ulimit -l unlimited`, LimitMEMLOCK=infinity, or Docker's --ulimit memlock=-1) or lower \
                 collector.store_mib",
                root_cause(&error)
            ))
        })?;
        let rkey = registration.rkey();
        self.registrations.push((registration, region.clone()));
        Ok((region.address() as u64, rkey))
    }

    pub fn connect(
        &mut self,
        requester: Requester,
        first_psn: u32,
        mtu: u32,
    ) -> Result<Endpoint, CollectorError> {
        self.queue_pair = None;
        // The new queue pair's receives need all of the completion queue's room.
        self.completions.take(&mut Vec::new());
        let link =
            self.port.context.query_port(self.port.number).map_err(failed("query the port"))?.active_mtu();
        let fitting = MTUS.into_iter().rfind(|(bytes, code)| *bytes <= mtu && *code as u32 <= link as u32);
        let (mtu, mtu_code) = fitting.unwrap_or(MTUS[0]);

        let mut queue_pair = self
            .domain
            .create_qp_builder()
            .setup_max_send_wr(1)
            .setup_max_recv_wr(self.receives.max(1))
            .setup_send_cq(self.completions.queue.clone())
            .setup_recv_cq(self.completions.queue.clone())
            .build()
            .map_err(failed("make a queue pair"))?;
        let mut attributes = QueuePairAttribute::new();
        attributes
            .setup_state(QueuePairState::Init)
            .setup_pkey_index(0)
            .setup_port(self.port.number)
            .setup_access_flags(self.access);
        queue_pair.modify(&attributes).map_err(failed("set up the queue pair"))?;
        post_receives(&mut queue_pair, self.receives as usize).map_err(failed("post collector.receives"))?;

        // Ready to receive is enough: a responder sends nothing but acknowledgements.
        let (mut route, mut attributes) = (AddressHandleAttribute::new(), QueuePairAttribute::new());
        let peer = Gid::from(requester.address.to_ipv6_mapped());
        route.setup_port(self.port.number).setup_grh(
            &peer,
            0,
            self.port.gid_index,
            HOP_LIMIT,
            self.traffic_class,
        );
        attributes
            .setup_state(QueuePairState::ReadyToReceive)
            .setup_path_mtu(mtu_code)
            .setup_dest_qp_num(requester.queue_pair)
            .setup_rq_psn(first_psn)
            .setup_max_dest_read_atomic(self.atomics)
            .setup_min_rnr_timer(NOT_READY_WAIT)
            .setup_address_vector(&route);
        let reach = format!("reach translator.roce_address {} from {}", requester.address, self.port.address);
        queue_pair.modify(&attributes).map_err(failed(&reach))?;
        let number = self.queue_pair.insert(queue_pair).qp_number();
        Ok(Endpoint { address: self.port.address, queue_pair: number, mtu })
    }

    pub fn take_immediates(&mut self, wakes: &mut Vec<u32>) {
        let before = wakes.len();
        self.completions.take(wakes);
        if let Some(Err(error)) =
            self.queue_pair.as_mut().map(|pair| post_receives(pair, wakes.len() - before))
        {
            // The translator will find its writes refused, and ask for a new queue pair.
            tracing::warn!("cannot post receives: {}", root_cause(&error));
        }
    }

    /// Asks the device, since Soft-RoCE raises no event.
    pub fn is_in_error(&self) -> bool {
        self.queue_pair.as_ref().is_some_and(|queue_pair| {
            let attributes = queue_pair.query(QueuePairAttributeMask::State);
            attributes.map_or(true, |(attributes, _)| attributes.state() == QueuePairState::Error)
        })
    }
}
