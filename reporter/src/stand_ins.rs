//! Notices when two of the network's wide numbers have one stand-in, so that their figures are mixed.

use hashbrown::HashMap;
use hopscope_model::LinkKey;
use hopscope_wire::int::Hop;

const MAX_NUMBERS: usize = 1 << 18;
const MAX_FINDINGS: usize = 64;

/// Whether a port's number in events may be a stand-in. All ones is no port.
#[inline(always)]
pub fn may_stand_in(port: u16) -> bool {
    (32_768..u16::MAX).contains(&port)
}

#[derive(Default)]
pub struct StandIns {
    /// The first number that had each, and whether another has since. A node's key has no port.
    owners: HashMap<LinkKey, (u64, bool)>,
    findings: Vec<String>,
    /// The report at hand took a short cut, which does not read the device's own numbers.
    pub(crate) is_due: bool,
    pub(crate) shared: u64,
    /// How often there was no room for a number.
    pub(crate) unremembered: u64,
}

impl StandIns {
    #[inline]
    pub(crate) fn see(&mut self, hop: &Hop) {
        let Some(node) = hop.node_id else { return };
        if let Some(own) = hop.wide_node_id {
            self.note(LinkKey::new(node, None), own);
        }
        if let Some(port) = hop.egress_port.filter(|port| may_stand_in(*port)) {
            self.note(
                LinkKey::new(node, Some(port)),
                hop.wide_egress_port.map_or(u64::from(port), u64::from),
            );
        }
    }

    #[inline(never)]
    fn note(&mut self, key: LinkKey, own: u64) {
        if self.owners.len() == MAX_NUMBERS && !self.owners.contains_key(&key) {
            self.unremembered += 1;
            return;
        }
        let (first, is_shared) = self.owners.entry(key).or_insert((own, false));
        if *first == own || std::mem::replace(is_shared, true) {
            return;
        }
        self.shared += 1;
        if self.findings.len() < MAX_FINDINGS {
            let node = key.node_id();
            self.findings.push(match key.egress_port() {
                Some(port) => format!("ports {first} and {own} of node {node} both count as port {port}"),
                None => format!("nodes {first} and {own} both count as node {node}"),
            });
        }
    }

    /// In words, those that have been found to be shared since the last call.
    pub fn take_findings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.findings)
    }
}
