//! Writes joined paths, for which the translator is the reporter.

use hopscope_detect::FlowSample;
use hopscope_model::{PathHop, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::dta::{Flags, Header, Origin, Primitive, Target};
use hopscope_wire::memory::{MAX_CELL_LEN, SizeClass};
use hopscope_wire::record::{Content, Record};

use super::Joined;
use crate::connection::Connection;

#[derive(Default)]
pub struct PathWriter {
    epoch: Option<u16>,
    stamp: u32,
    last_append: u32,
}

impl PathWriter {
    pub fn write(
        &mut self,
        now: Timestamp,
        joined: &Joined,
        connection: &mut Connection,
        output: &mut PacketBatch,
    ) {
        // The collector draws it anew for each connection, so it differs from that of the last run.
        let epoch = *self.epoch.get_or_insert(connection.descriptor.first_psn as u16);
        self.stamp = self.stamp.wrapping_add(1).max(1);
        let sample =
            FlowSample { hops: &joined.path, has_holes: joined.path.iter().any(PathHop::is_before_hole) };
        let record = Record {
            origin: Origin { reporter: Origin::TRANSLATOR, epoch },
            stamp: self.stamp,
            time: joined.time,
            refresh: false,
            keeps_time: false,
            is_ordered: false,
            content: match joined.spread {
                None => Content::Path { flow: joined.flow, sample },
                Some(fragment) => Content::Spread { flow: joined.flow, sample, set: None, fragment },
            },
        };
        let (shape, mut buffer) = (record.shape(), [0; MAX_CELL_LEN]);
        let body = &mut buffer[..shape.len];
        record.emit(shape, body);
        let mut write = |primitive, class| {
            let header = Header { primitive, target: Target::Class(class), flags: Flags::default() };
            connection.write(now, &header, body, output);
        };
        if joined.append {
            self.last_append = self.stamp;
            write(Primitive::Append, SizeClass::Large);
            if joined.spread.is_some() {
                // One packet's path is no current value.
                return;
            }
        }
        let key_write = Primitive::KeyWrite {
            copies: joined.copies,
            key_len: shape.key_len as u8,
            after: self.last_append,
        };
        write(key_write, SizeClass::fitting(shape.len));
    }
}
