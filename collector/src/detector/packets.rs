//! Hands on the packets of watched flows in bounded batches.

use hopscope_model::{FlowKey, Timestamp};
use hopscope_wire::detail::PacketStamps;

use super::{Outcome, Refused};

const MAX_BATCH: usize = 1024;

/// Gets each packet with the time of its report. May block, which holds up the drain.
pub type PacketSink = Box<dyn FnMut(&[(FlowKey, Timestamp, PacketStamps)]) + Send>;

#[derive(Default)]
pub struct Packets {
    pub sink: Option<PacketSink>,
    batch: Vec<(FlowKey, Timestamp, PacketStamps)>,
}

impl Packets {
    pub(super) fn push(
        &mut self,
        flow: FlowKey,
        time: Timestamp,
        stamps: PacketStamps,
    ) -> Result<Outcome, Refused> {
        self.sink.as_ref().ok_or(Refused::NoPacketStore)?;
        self.batch.push((flow, time, stamps));
        if self.batch.len() == MAX_BATCH {
            self.flush();
        }
        Ok(Outcome::Applied)
    }

    pub fn flush(&mut self) {
        if let Some(sink) = self.sink.as_mut().filter(|_| !self.batch.is_empty()) {
            sink(&self.batch);
            self.batch.clear();
        }
    }
}
