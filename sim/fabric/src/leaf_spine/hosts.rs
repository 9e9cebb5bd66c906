//! What hosts do: write, send at their pace, acknowledge, and send again.

use hopscope_model::{Span, Timestamp};

use super::flow::ROCE_OVERHEAD;
use super::port::{Class, Frame};
use super::queue_pair::{ACK_TIMEOUT, Content, MESSAGE_FRAMES};
use super::topology::Port;
use super::{Action, LeafSpine, SETTLING};
use crate::link::time_on_wire;
use crate::reports::Output;
use crate::truth::IncidentKind;

/// A slow host takes this many times as long over a frame as its link does.
const SLOW_HOST_FACTOR: u64 = 3;
/// A NIC pauses its leaf when its host is this far behind.
const NIC_BUFFER: Span = Span::from_micros(60);

impl LeafSpine {
    pub(super) fn write_again(&mut self, id: usize) {
        let flow = &mut self.flows[id];
        flow.writes.take_if(|writes| writes.until <= self.now);
        if let Some(writes) = &flow.writes {
            flow.written += self.rng.u64(writes.frames.clone());
            self.pending.add(self.now + Span(self.rng.u64(writes.gap.clone())), Action::Write(id));
        }
        self.resume(id);
    }

    pub(super) fn write_messages(&mut self, id: usize, messages: u64) {
        self.flows[id].written += messages * MESSAGE_FRAMES;
        self.resume(id);
    }

    /// After any change to a flow, schedules what it does next.
    pub(super) fn resume(&mut self, id: usize) {
        let flow = &mut self.flows[id];
        if !flow.is_scheduled && flow.can_send() {
            flow.is_scheduled = true;
            self.pending.add(flow.ready_at.max(self.now), Action::Send(id));
        } else if !flow.is_finished && flow.is_done() {
            flow.is_finished = true;
            self.pending.add(self.now + SETTLING, Action::Retire(id));
        }
    }

    pub(super) fn send(&mut self, id: usize, output: &mut Output<'_>) {
        let flow = &mut self.flows[id];
        flow.is_scheduled = false;
        if flow.can_send() {
            let frame = flow.send(self.now);
            if let Some(sender) = flow.queue_pair.as_mut().map(|it| &mut it.sender) {
                if frame == sender.acked {
                    sender.waiting_since = self.now;
                }
                if !std::mem::replace(&mut sender.has_timer, true) {
                    self.pending.add(self.now + ACK_TIMEOUT, Action::Timeout(id));
                }
            }
            self.pass_to_nic(id, Content::Data(frame), output);
        }
        self.resume(id);
    }

    pub(super) fn time_out(&mut self, id: usize) {
        let flow = &mut self.flows[id];
        let Some(sender) = flow.queue_pair.as_mut().map(|it| &mut it.sender) else { return };
        let due = sender.waiting_since + ACK_TIMEOUT;
        sender.has_timer = sender.acked < flow.next && self.now < due;
        if sender.has_timer {
            self.pending.add(due, Action::Timeout(id));
        } else {
            flow.next = sender.acked;
            self.resume(id);
        }
    }

    fn pass_to_nic(&mut self, id: usize, content: Content, output: &mut Output<'_>) {
        let flow = &self.flows[id];
        let (src, dst, len) = match content {
            Content::Data(_) => (flow.src_host, flow.dst_host, flow.frame_len),
            _ => (flow.dst_host, flow.src_host, ROCE_OVERHEAD),
        };
        let class = match content {
            Content::Cnp => Class::Urgent,
            _ if flow.queue_pair.is_some() => Class::Lossless,
            _ => Class::Lossy,
        };
        self.frames_sent += 1;
        let frame = Frame {
            flow: id,
            content,
            dst,
            class,
            len,
            id: self.frames_sent as u16,
            is_marked: false,
            ingress: Port::Nic(src),
            arrived: self.now,
            entered: Timestamp::NEVER,
            occupancy: 0,
            stack: Default::default(),
            hops_done: 0,
        };
        self.port(Port::Nic(src)).push(Box::new(frame));
        self.serve(Port::Nic(src), output);
    }

    pub(super) fn receive(&mut self, frame: &Frame, output: &mut Output<'_>) {
        self.fall_behind(frame, output);
        let (now, id) = (self.now, frame.flow);
        let flow = &mut self.flows[id];
        let Some(queue_pair) = &mut flow.queue_pair else { return };
        let (sender, receiver) = (&mut queue_pair.sender, &mut queue_pair.receiver);
        match frame.content {
            Content::Data(number) => {
                flow.record.marked += u64::from(frame.is_marked);
                let messages_before = receiver.expected / MESSAGE_FRAMES;
                let notification = (frame.is_marked && receiver.notifies(now)).then_some(Content::Cnp);
                let reply = receiver.receive(now, number);
                let messages = messages_before..receiver.expected / MESSAGE_FRAMES;
                if let Some(rank) = flow.rank {
                    messages.for_each(|_| self.pass_to_rank(rank, output));
                }
                notification
                    .into_iter()
                    .chain(reply)
                    .for_each(|content| self.pass_to_nic(id, content, output));
            }
            Content::Ack(frames) | Content::Nak(frames) => {
                let is_nak = frame.content == Content::Nak(frames);
                flow.record.naks += u64::from(is_nak);
                // Sprayed replies overtake each other.
                if frames > sender.acked {
                    (sender.acked, sender.waiting_since) = (frames, now);
                }
                if flow.next < sender.acked || is_nak && frames == sender.acked {
                    flow.next = sender.acked;
                }
                self.resume(id);
            }
            Content::Cnp => {
                flow.record.cnps += 1;
                sender.slow_down(now);
            }
        }
    }

    fn pass_to_rank(&mut self, rank: usize, output: &mut Output<'_>) {
        if let Some((flow, messages)) = self.job.receive(rank) {
            self.write_messages(flow, messages);
        } else if let Some(record) = self.job.finish(self.now) {
            if let Some(traffic) = &mut output.details.traffic {
                traffic.push(record);
            }
            self.pending.add(self.now + self.job.compute_time(), Action::Collective);
        }
    }

    /// A slow host's NIC fills, and pauses the leaf until it is empty again.
    fn fall_behind(&mut self, frame: &Frame, output: &mut Output<'_>) {
        let (now, leaf_port) = (self.now, frame.ingress.peer());
        if self
            .scenes
            .iter()
            .any(|scene| scene.port == leaf_port && scene.is_playing(now, IncidentKind::SlowHost))
        {
            let nic = self.port(frame.ingress);
            nic.drained_at = nic.drained_at.max(now) + time_on_wire(frame.len).times(SLOW_HOST_FACTOR);
            let drained_at = nic.drained_at;
            if drained_at.since(now) > NIC_BUFFER {
                self.pause(leaf_port, drained_at, output);
            }
        }
    }
}
