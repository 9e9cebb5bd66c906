//! The control connection: JSON lines over TCP, a reply for each request. Unknown fields are ignored.

use std::net::Ipv4Addr;

use hopscope_detect::DetectConfig;
use hopscope_model::ledger::Ledger;
use serde::{Deserialize, Serialize};

use crate::memory::{MAX_CELL_LEN, SizeClass, SlotLayout, entry_cell_len};
use crate::orders::Orders;

pub const CONTROL_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    /// The first request of a connection.
    Hello {
        version: u32,
        #[serde(default)]
        token: Option<String>,
        /// The same in every connection of one process, so that its counts are not added twice.
        process: u64,
        #[serde(flatten)]
        role: Role,
    },
    /// Sent several times a second, which also shows that the peer is alive.
    Counts { ledger: Box<Ledger> },
    /// A part of what a reporter's recorder had for a freeze that this collector ordered.
    Recording {
        freeze: u64,
        /// Recorded reports, in hexadecimal.
        reports: String,
        /// Only in the last part: the JSON of the `[reporter]` settings by which they are read.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reading: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Role {
    Reporter,
    Translator(Requester),
}

/// The translator's end of the queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requester {
    pub address: Ipv4Addr,
    pub queue_pair: u32,
}

/// Every reporter gets the depths as numbers. One whose queues count bytes also needs to know how they were given.
mod with_depths {
    use std::sync::Arc;

    use hopscope_detect::{Depth, Overrides};
    use serde::{Deserializer, Serializer};

    use super::{Deserialize, DetectConfig, Serialize};

    #[derive(Serialize, Deserialize)]
    struct Sent<Placed> {
        #[serde(flatten)]
        detect: DetectConfig,
        #[serde(default)]
        queue_occupancy_in_cells: bool,
        #[serde(default)]
        congestion_high_in_cells: bool,
        /// If any is in bytes or is a time.
        #[serde(skip_serializing_if = "Option::is_none")]
        depths_as_given: Option<[Option<Depth>; 3]>,
        #[serde(skip_serializing_if = "Option::is_none")]
        placed_overrides: Option<Placed>,
        /// For a reporter that has one threshold for all queues.
        #[serde(skip_serializing_if = "Option::is_none")]
        least_congestion_high: Option<u32>,
    }

    pub fn serialize<S: Serializer>(detect: &DetectConfig, serializer: S) -> Result<S::Ok, S::Error> {
        let [occupancy, high, low] = detect.depths_in_cells().map(|depth| Some(Depth::Exported(depth)));
        let (given, rules) =
            (detect.stated_depths(), detect.rules().ok().filter(|it| it.overrides.is_some()));
        Sent {
            detect: DetectConfig {
                queue_occupancy: occupancy,
                congestion_high: high,
                congestion_low: detect
                    .congestion_low
                    .map(|it| if is_number(&it) { it } else { low.unwrap_or(it) }),
                overrides: Vec::new(),
                ..detect.clone()
            },
            queue_occupancy_in_cells: detect.queue_occupancy.is_none(),
            congestion_high_in_cells: detect.congestion_high.is_none(),
            depths_as_given: (!given.iter().flatten().all(is_number)).then_some(given),
            placed_overrides: rules.as_ref().and_then(|rules| rules.overrides.as_deref()),
            least_congestion_high: rules.as_ref().map(|rules| rules.least_congestion_high()),
        }
        .serialize(serializer)
    }

    fn is_number(depth: &Depth) -> bool {
        matches!(depth, Depth::Exported(_))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DetectConfig, D::Error> {
        let sent = Sent::<Overrides>::deserialize(deserializer)?;
        let [queue_occupancy, congestion_high, congestion_low] = sent.depths_as_given.unwrap_or([
            sent.detect.queue_occupancy.filter(|_| !sent.queue_occupancy_in_cells),
            sent.detect.congestion_high.filter(|_| !sent.congestion_high_in_cells),
            sent.detect.congestion_low,
        ]);
        let placement = sent.placed_overrides.map(Arc::new);
        Ok(DetectConfig { queue_occupancy, congestion_high, congestion_low, placement, ..sent.detect })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Reply {
    /// To a reporter, which then sends every flow and queue again.
    Rules {
        #[serde(with = "with_depths")]
        detect: DetectConfig,
    },
    /// To a translator, and again whenever its queue pair has been replaced.
    Memory(Box<Descriptor>),
    Noted {
        /// To a translator: for each list, the first entry whose events are not yet in the journal.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stored: Option<[u32; 3]>,
        /// To a reporter, at first and whenever they change.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        orders: Option<Orders>,
    },
    Refused {
        error: String,
    },
}

/// All that a translator needs to write into a collector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Descriptor {
    pub address: Ipv4Addr,
    pub queue_pair: u32,
    pub first_psn: u32,
    /// The most data in one packet.
    pub mtu: u32,
    /// By size class.
    pub stores: [Region; 3],
    pub lists: [Region; 3],
    /// The sequence number of each list's next entry.
    pub list_heads: [u32; 3],
    /// Receives kept posted. With none, a write must not carry immediate data.
    pub receives: u32,
    /// Names this run's memory.
    pub memory: u64,
    /// How far the journal got in the lists of an earlier run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<ListPositions>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub declared_stores: Vec<DeclaredStore>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub declared_lists: Vec<DeclaredList>,
    pub aggregates: Aggregates,
    /// Where to name the slots that were written. Only a collector that cannot see the writes has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<WrittenList>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrittenList {
    /// The sequence number of its next entry.
    pub head: u32,
    #[serde(flatten)]
    pub region: Region,
}

/// The memory for Key-Increment and Sketch-Merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aggregates {
    /// By [`crate::memory::CounterStore`].
    pub counters: [Region; 3],
    /// Its cells are the banks.
    pub sketches: Region,
    /// How many FETCH_ADDs may be unanswered at once.
    pub atomics: u32,
}

/// A place in each list of one run's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListPositions {
    pub memory: u64,
    pub tails: [u32; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredStore {
    pub id: u8,
    #[serde(flatten)]
    pub layout: SlotLayout,
    #[serde(flatten)]
    pub region: Region,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredList {
    pub id: u8,
    pub entry_bytes: u8,
    /// The sequence number of its next entry.
    pub head: u32,
    #[serde(flatten)]
    pub region: Region,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub address: u64,
    pub rkey: u32,
    /// A power of two.
    pub cells: u32,
}

impl Descriptor {
    /// Whether a translator can rely on its sizes.
    pub fn is_sound(&self) -> bool {
        self.mtu as usize >= SizeClass::Large.cell_len()
            && self.mtu <= 4096
            && self.stores.iter().chain(&self.lists).all(|region| region.cells.is_power_of_two())
            && self
                .declared_stores
                .iter()
                .all(|store| store.layout.is_sound() && store.region.cells.is_power_of_two())
            && self.written.is_none_or(|list| list.region.cells.is_power_of_two())
            && self.aggregates.counters.iter().all(|region| region.cells.is_power_of_two())
            && self.declared_lists.iter().all(|list| {
                entry_cell_len(list.entry_bytes) <= MAX_CELL_LEN && list.region.cells.is_power_of_two()
            })
    }
}
