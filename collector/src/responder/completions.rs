//! The completion queue that writes with immediate data show up in, and the descriptor that announces them.
//!
//! `sideway` has no safe calls for completion events, hence the `unsafe` here.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_mummy_sys::{ibv_ack_cq_events, ibv_get_cq_event, ibv_req_notify_cq};
use sideway::ibverbs::completion::{BasicCompletionQueue, CompletionQueue, WorkCompletionStatus};
use sideway::ibverbs::device_context::DeviceContext;

pub struct Completions {
    pub queue: Arc<BasicCompletionQueue>,
    /// Readable when there is a completion.
    pub alarm: OwnedFd,
}

#[allow(unsafe_code)]
impl Completions {
    pub fn new(context: &Arc<DeviceContext>, capacity: u32) -> io::Result<Self> {
        let channel = context.create_comp_channel().map_err(io::Error::other)?;
        channel.set_nonblocking(true)?;
        let queue = context.create_cq_builder().setup_cqe(capacity).setup_comp_channel(&channel, 0).build();
        // SAFETY: `channel` owns the descriptor and outlives the borrow.
        let alarm = unsafe { BorrowedFd::borrow_raw(channel.as_raw_fd()) }.try_clone_to_owned()?;
        Ok(Self { queue: queue.map_err(io::Error::other)?, alarm })
    }

    /// Adds the immediate data that has arrived to `wakes`.
    pub fn take(&self, wakes: &mut Vec<u32>) {
        // Armed before the poll, so that a completion in between is not slept through.
        // SAFETY: `self.queue` keeps the queue and its channel alive, the channel serves this queue alone and
        // does not block, and each event is acknowledged, which destroying the queue would wait for.
        unsafe {
            let (queue, mut source, mut context) = (self.queue.cq().as_ptr(), null_mut(), null_mut());
            while ibv_get_cq_event((*queue).channel, &mut source, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
            ibv_req_notify_cq(queue, 0);
        }
        let completions = self.queue.start_poll().into_iter().flatten();
        let succeeded =
            completions.filter(|completion| completion.status() == WorkCompletionStatus::Success as u32);
        wakes.extend(succeeded.map(|completion| u32::from_be(completion.imm_data())));
    }
}
