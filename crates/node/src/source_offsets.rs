//! Shows how far the sources have been read to Kafka's own lag tools, and to autoscalers that go by lag.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use surmise_dataflow::topic_of;
use surmise_log::Topic;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::shared::Shared;
use crate::status::sources;

const INTERVAL: Duration = Duration::from_secs(1);
/// Unchanged offsets are shown again this often, since a broker forgets old ones.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// For each partition, how far the slowest of the streams that read it has come.
fn offsets(shared: &Shared) -> Vec<(Topic, u64)> {
    let mut offsets = BTreeMap::new();
    for (source, _, progress) in sources(shared) {
        for (partition, progress) in (0..).zip(progress) {
            let offset = offsets.entry(topic_of(shared.log.capabilities(), &source, partition)).or_insert(u64::MAX);
            *offset = progress.offset.min(*offset);
        }
    }
    offsets.into_iter().collect()
}

/// Shows the offsets whenever this node runs the coordinator.
pub(crate) async fn show_offsets_forever(shared: Arc<Shared>) {
    let (mut shown, mut shown_at) = (Vec::<(Topic, u64)>::new(), Instant::now());
    let mut has_failed = false;
    loop {
        sleep(INTERVAL).await;
        let Some(offsets) = shared.runs_coordinator().then(|| offsets(&shared)) else { continue };
        if offsets == shown && (offsets.is_empty() || shown_at.elapsed() < REFRESH_INTERVAL) {
            continue;
        }
        // A topic that no stream reads any longer would show a lag that grows for ever.
        let clears = shown.iter().any(|(topic, _)| offsets.binary_search_by(|(other, _)| other.cmp(topic)).is_err());
        let (log, sent) = (shared.log.clone(), offsets.clone());
        let Ok(outcome) = spawn_blocking(move || log.show_offsets(&sent, clears)).await else { continue };
        if outcome.is_ok() {
            (shown, shown_at) = (offsets, Instant::now());
        }
        if let (false, Err(error)) = (std::mem::replace(&mut has_failed, outcome.is_err()), outcome) {
            tracing::warn!(%error, "cannot commit the offsets that Kafka's lag tools show");
        }
    }
}
