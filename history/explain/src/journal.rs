//! The history that a journal holds, read whole for each question.

use hopscope_journal::{JournalReader, ReadError};
use hopscope_model::{Event, EventQuery, FlowFilter, FlowKey, MAX_PAGE, OngoingCongestion, Timestamp};

use crate::{Downtime, Found, History, Lookup, Memory, Order, Record};

pub struct JournalHistory(Memory, Vec<OngoingCongestion>);

impl JournalHistory {
    pub fn read(
        journal: JournalReader,
        ongoing: Vec<OngoingCongestion>,
        downtime: Vec<Downtime>,
        now: Timestamp,
    ) -> Result<Self, ReadError> {
        let (mut events, mut cursor) = (Vec::new(), None);
        loop {
            let page = journal.page(&EventQuery::default(), MAX_PAGE, cursor.as_deref())?;
            events.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                events.reverse();
                let mut memory = Memory::until(&events, now);
                memory.downtime = downtime;
                return Ok(Self(memory, ongoing));
            }
        }
    }
}

impl History for JournalHistory {
    type Error = ReadError;

    fn records(&mut self, lookup: &Lookup) -> Result<Found<Record>, ReadError> {
        self.0.records(lookup).map_err(|never| match never {})
    }

    fn events(&mut self, query: &EventQuery, order: Order, limit: usize) -> Result<Found<Event>, ReadError> {
        self.0.events(query, order, limit).map_err(|never| match never {})
    }

    fn paths_at(
        &mut self,
        filter: &FlowFilter,
        time: Timestamp,
        limit: usize,
    ) -> Result<Found<Event>, ReadError> {
        self.0.paths_at(filter, time, limit).map_err(|never| match never {})
    }

    fn sets_at(&mut self, sets: &[hopscope_model::SetId], time: Timestamp) -> Result<Vec<Event>, ReadError> {
        self.0.sets_at(sets, time).map_err(|never| match never {})
    }

    fn paths_of(&mut self, flows: &[(FlowKey, Timestamp)]) -> Result<Vec<Option<Event>>, ReadError> {
        self.0.paths_of(flows).map_err(|never| match never {})
    }

    fn ongoing_congestion(&mut self) -> Vec<OngoingCongestion> {
        self.1.clone()
    }
}
