//! Records a publisher's word that a stream's history is complete, which lets its last deadlines and windows close.

use surmise_dataflow::{COMPLETIONS, Completion, NodeError, source_of, topic_of};
use surmise_engine::{Completeness, Statement};
use surmise_log::OffsetSpec;
use tokio::task::spawn_blocking;

use crate::node::Node;

impl Node {
    /// Says that no more of the stream's history will come than has been published. It holds until the next event.
    pub async fn complete(&self, stream: &Statement, completeness: Completeness) -> Result<(), NodeError> {
        let log = self.shared.log.clone();
        let own = stream.clone();
        let find_ends = move || {
            let count = log.partitions(&[&source_of(&own).topic])?[0].unwrap_or(0);
            let topics = Vec::from_iter((0..count).map(|partition| topic_of(log.capabilities(), &own, partition)));
            log.offsets(&topics, OffsetSpec::End)
        };
        let ends = spawn_blocking(find_ends).await.map_err(|_| NodeError::Panic)??;
        let mut transaction = vec![
            COMPLETIONS.set(stream.id, &Completion { completeness, topic: source_of(stream).topic.clone(), ends }),
        ];
        transaction.extend(self.shared.clear_deleted(&COMPLETIONS, stream.id));
        self.commit(transaction).await
    }
}
