//! Sketch-Merge. The reporters' stream has put their columns in order and asked for what was missing.

use std::collections::{BTreeMap, VecDeque};

use hopscope_model::ledger::TranslatorLedger;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::control::Region;
use hopscope_wire::dta::{COLUMN_LEN, Column, DtaError, Merge, Origin, SketchShape};
use hopscope_wire::memory::{BANK_LEN, BANKS, BankLabel, LABEL_LEN, MAX_COLUMNS};
use hopscope_wire::roce::Operation;

use crate::TranslatorConfig;
use crate::connection::Connection;

const MAX_OPEN_EPOCHS: usize = 4;
const MAX_MEMBERS: usize = 4096;
/// A reporter that has fallen silent is expected for this many more epochs.
const REMEMBERED_EPOCHS: usize = 12;
/// How soon after its start a reporter must join to have been there.
const FOUNDING: Span = Span::from_millis(250);
/// An epoch that nobody has joined for this long gives way to one of another shape.
const ABANDONED: Span = Span::from_secs(3);
/// No column is written while this many writes are unconfirmed.
const WINDOW: u64 = 256;

#[derive(Default)]
struct Member {
    /// It has nothing more for the columns before this one.
    next: u32,
    received: u32,
    is_whole: bool,
    /// It was there when the epoch began. A reporter that restarts is two members, but one founder.
    is_founder: bool,
    /// It last joined when the epoch was over.
    has_stayed: bool,
}

struct Epoch {
    start: Timestamp,
    shape: SketchShape,
    /// By this host's clock.
    ends_at: Timestamp,
    /// Reporters join again every second.
    last_joined: Timestamp,
    members: BTreeMap<Origin, Member>,
    columns: Vec<Column>,
    /// The deadline has passed.
    is_closed: bool,
    written: usize,
}

pub struct Merger {
    /// Oldest first.
    open: Vec<Epoch>,
    /// The start of each recent epoch, and its founders.
    past: VecDeque<(Timestamp, usize)>,
    bank: usize,
    deadline: Span,
    least_reporters: usize,
}

impl Epoch {
    fn founders(&self) -> usize {
        self.members.values().filter(|member| member.is_founder).count()
    }

    /// How many columns can no longer change.
    fn finished(&self, expected: usize) -> usize {
        if self.is_closed {
            return self.columns.len();
        }
        let least = self.members.values().map(|member| member.next as usize).min().unwrap_or(0);
        if self.members.len() < expected { 0 } else { least }
    }

    fn label(&self, expected: usize) -> BankLabel {
        BankLabel {
            start: self.start,
            shape: self.shape,
            reporters: self.members.values().filter(|member| member.is_whole).count() as u32,
            reporters_expected: expected as u32,
            is_interrupted: self.members.values().any(|member| !(member.is_founder && member.has_stayed)),
            check: BankLabel::check_of(self.columns.as_flattened()),
        }
    }
}

impl Merger {
    pub fn new(config: &TranslatorConfig) -> Self {
        let (deadline, least_reporters) = (config.sketch_deadline, config.sketch_reporters as usize);
        Self { open: Vec::new(), past: VecDeque::new(), bank: 0, deadline, least_reporters }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn start_over(&mut self) {
        self.open.iter_mut().for_each(|epoch| epoch.written = 0);
    }

    pub fn join(
        &mut self,
        now: Timestamp,
        origin: Origin,
        start: Timestamp,
        shape: SketchShape,
        remaining: Span,
    ) -> Result<(), DtaError> {
        if self.past.iter().any(|(past, _)| *past == start) {
            return Err(DtaError::EpochClosed);
        }
        let is_sound = (1..=MAX_COLUMNS).contains(&(shape.columns as usize))
            && (Span::from_secs(1)..=Span::from_secs(3600)).contains(&shape.length);
        for other in self.open.iter_mut().filter(|epoch| is_sound && epoch.shape != shape) {
            if now.since(other.last_joined) >= ABANDONED {
                (other.ends_at, other.is_closed) = (other.ends_at.min(now), true);
            }
        }
        if !is_sound || self.open.iter().any(|epoch| epoch.shape != shape && !epoch.is_closed) {
            return Err(DtaError::EpochMismatch);
        }
        let place = self.open.partition_point(|epoch| epoch.start < start);
        if self.open.get(place).is_none_or(|epoch| epoch.start != start) {
            if self.open.len() == MAX_OPEN_EPOCHS {
                return Err(DtaError::BacklogFull);
            }
            // Whatever was being written gives up its bank.
            self.open[place..].iter_mut().for_each(|later| later.written = 0);
            let (members, is_closed, written) = Default::default();
            let (ends_at, columns) =
                (now + remaining.min(shape.length), vec![[0; _]; shape.columns as usize]);
            self.open.insert(
                place,
                Epoch { start, shape, ends_at, last_joined: now, members, columns, is_closed, written },
            );
        }
        let epoch = &mut self.open[place];
        match epoch.members.contains_key(&origin) {
            true => {}
            false if epoch.is_closed => return Err(DtaError::EpochClosed),
            false if epoch.members.len() == MAX_MEMBERS => return Err(DtaError::TooManyStreams),
            false => {
                let is_founder = remaining.0.saturating_add(FOUNDING.0) >= shape.length.0;
                epoch.members.insert(origin, Member { is_founder, ..Member::default() });
                epoch.written = 0;
            }
        }
        epoch.last_joined = now;
        epoch.members.entry(origin).and_modify(|member| member.has_stayed = remaining.0 == 0);
        Ok(())
    }

    fn member(&mut self, origin: Origin, start: Timestamp) -> Result<(&mut Member, &mut [Column]), DtaError> {
        let epoch = self.open.iter_mut().find(|epoch| epoch.start == start && !epoch.is_closed);
        let found = epoch.and_then(|epoch| Some((epoch.members.get_mut(&origin)?, &mut epoch.columns[..])));
        found.ok_or(DtaError::EpochClosed)
    }

    pub fn merge(
        &mut self,
        origin: Origin,
        start: Timestamp,
        number: u32,
        merge: Merge,
        cells: &Column,
    ) -> Result<(), DtaError> {
        let (member, columns) = self.member(origin, start)?;
        let column = columns.get_mut(number as usize).filter(|_| number >= member.next);
        merge.apply(column.ok_or(DtaError::BadColumn)?, cells);
        (member.next, member.received) = (number + 1, member.received + 1);
        Ok(())
    }

    pub fn end(&mut self, origin: Origin, start: Timestamp, columns_sent: u32) -> Result<(), DtaError> {
        let (member, columns) = self.member(origin, start)?;
        (member.next, member.is_whole) = (columns.len() as u32 + 1, member.received == columns_sent);
        Ok(())
    }

    pub fn close_overdue(&mut self, now: Timestamp) {
        for epoch in &mut self.open {
            // The clock may have stepped back.
            epoch.ends_at = epoch.ends_at.min(now + epoch.shape.length);
            // The next epoch's port counters must not come before this one's label.
            epoch.is_closed |= now >= epoch.ends_at + self.deadline.min(Span(epoch.shape.length.0 / 4 * 3));
        }
    }

    /// For when there is no collector to write to. Returns whether there were any.
    pub fn discard_closed(&mut self, counts: &mut TranslatorLedger) -> bool {
        let before = self.open.len();
        while self.open.first().is_some_and(|epoch| epoch.is_closed) {
            counts.epochs_lost += 1;
            self.retire_oldest();
        }
        self.open.len() < before
    }

    fn retire_oldest(&mut self) {
        let epoch = self.open.remove(0);
        self.past.truncate(REMEMBERED_EPOCHS - 1);
        self.past.push_front((epoch.start, epoch.founders()));
    }

    /// Writes the oldest epoch's finished columns, as many to a packet as fit, and after the last its label.
    pub fn write(
        &mut self,
        now: Timestamp,
        may_label: bool,
        banks: Region,
        connection: &mut Connection,
        counts: &mut TranslatorLedger,
        output: &mut PacketBatch,
    ) {
        // Until it ends, more reporters can join.
        let Some(epoch) = self.open.first_mut().filter(|epoch| now >= epoch.ends_at) else { return };
        let usual = self.past.iter().map(|(_, founders)| *founders).max().unwrap_or(0);
        let expected = self.least_reporters.max(usual).max(epoch.members.len());
        let (finished, all) = (epoch.finished(expected), epoch.columns.len());

        let (batch, queue_pair) =
            (connection.descriptor.mtu as usize / COLUMN_LEN, &mut connection.queue_pair);
        let address = |at: usize| banks.address.wrapping_add((self.bank * BANK_LEN + at) as u64);
        let write =
            |at, data| Operation::Write { address: address(at), rkey: banks.rkey, immediate: None, data };
        while epoch.written < all
            && let end = all.min(epoch.written + batch)
            && end <= finished
            && (!queue_pair.can_lose() || queue_pair.unconfirmed() < WINDOW)
        {
            let columns = epoch.columns[epoch.written..end].as_flattened();
            queue_pair.write(write(LABEL_LEN + epoch.written * COLUMN_LEN, columns), false, output);
            epoch.written = end;
        }
        // Only its end shows that a reporter's sketch came whole.
        if epoch.written == all && (finished > all || epoch.is_closed) && may_label {
            let label = epoch.label(expected).seal();
            queue_pair.write(write(0, &label), true, output);
            counts.epochs_merged += 1;
            self.bank = (self.bank + 1) % BANKS;
            self.retire_oldest();
        }
    }
}
