//! The memory that an engine outside the cells may take: that of a trial, an estimate or a rebuild. It must stop before
//! the node's memory is tight, or a running statement would be suspended for it.

use std::sync::Arc;

use surmise_engine::{Budget, Engine};

use super::Resources;

/// These are percentages of the node's limit. An engine stops once the node uses this much.
const SPENT: u64 = 68;
/// It may always take this much.
const LEAST: u64 = 3;
/// One of its events may take this much.
const ROOM: u64 = 6;

#[derive(Clone)]
pub struct Allowance {
    resources: Arc<Resources>,
    max_resident: u64,
}

impl Allowance {
    pub fn new(resources: &Arc<Resources>) -> Self {
        let level = |percent| resources.percent_of_limit(percent);
        Self { resources: resources.clone(), max_resident: level(SPENT).max(resources.resident() + level(LEAST)) }
    }

    /// Makes an engine whose slices the node's watchdog keeps short.
    pub fn engine(&self, budget: Budget) -> Engine {
        let mut engine = Engine::new(budget);
        engine.set_meter(Arc::default());
        engine.meter().set_max_room(self.resources.percent_of_limit(ROOM));
        self.resources.lent_meters.lock().push(Arc::downgrade(engine.meter()));
        engine
    }

    /// Whether the engine must be dropped.
    pub fn is_spent(&self) -> bool {
        self.resources.resident() > self.max_resident
    }
}
