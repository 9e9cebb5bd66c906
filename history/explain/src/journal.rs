//! The history that a journal holds.

use hopscope_journal::{JournalReader, ReadError};
use hopscope_model::{Event, EventQuery, MAX_PAGE, OngoingCongestion};

use crate::{Downtime, History};

/// What answers are worked out from.
pub struct JournalHistory {
    pub journal: JournalReader,
    pub ongoing: Vec<OngoingCongestion>,
    pub downtime: Vec<Downtime>,
}

impl History for JournalHistory {
    type Error = ReadError;

    fn events(&mut self, query: &EventQuery, limit: usize) -> Result<Vec<Event>, ReadError> {
        let (mut events, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.journal.page(query, MAX_PAGE.min(limit - events.len()), cursor.as_deref())?;
            events.extend(page.items);
            cursor = page.next;
            if cursor.is_none() || events.len() >= limit {
                return Ok(events);
            }
        }
    }

    fn ongoing_congestion(&mut self) -> Vec<OngoingCongestion> {
        self.ongoing.clone()
    }

    fn downtime(&mut self) -> Result<Vec<Downtime>, ReadError> {
        Ok(self.downtime.clone())
    }
}
