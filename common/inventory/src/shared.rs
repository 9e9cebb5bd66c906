//! The inventory in force.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::Inventory;

#[derive(Debug, Default)]
struct State {
    inventory: Arc<Inventory>,
    revision: u64,
    refusal: Option<String>,
}

/// Its clones all follow a reload.
#[derive(Clone, Debug, Default)]
pub struct SharedInventory(Arc<RwLock<State>>);

impl SharedInventory {
    pub fn new(inventory: Inventory) -> Self {
        Self(Arc::new(RwLock::new(State { inventory: inventory.into(), ..State::default() })))
    }

    pub fn current(&self) -> Arc<Inventory> {
        self.0.read().inventory.clone()
    }

    /// Rises with each change.
    pub fn revision(&self) -> u64 {
        self.0.read().revision
    }

    /// Returns whether it differs.
    pub fn replace(&self, inventory: Arc<Inventory>) -> bool {
        // The old one is compared and dropped without the lock.
        let old = self.current();
        let differs = old != inventory;
        let mut state = self.0.write();
        *state = State { inventory, revision: state.revision + u64::from(differs), refusal: None };
        differs
    }

    /// Notes why a newer one was not taken.
    pub fn refuse(&self, cause: String) {
        self.0.write().refusal = Some(cause);
    }

    pub fn refusal(&self) -> Option<String> {
        self.0.read().refusal.clone()
    }
}
