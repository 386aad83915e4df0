//! Stores a cluster's format before a node writes anything in it. A node of an earlier release then refuses to start.

use std::time::Duration;

use rdkafka::producer::Producer;

use super::KafkaLog;
use super::client::unavailable;
use super::layout::FORMAT;
use crate::{LogError, Membership, MetadataKey, OffsetSpec, WriterScope};

/// A running node announces something more often than this.
const SILENCE: Duration = Duration::from_secs(5);
const STORE_TIMEOUT: Duration = Duration::from_secs(6);

impl KafkaLog {
    /// Stores this build's format, unless `found` is that already. Fails while nodes of an earlier format still run,
    /// since they checked the format only when they started.
    pub(super) fn store_format(&self, found: Option<u64>) -> Result<(), LogError> {
        if found == Some(FORMAT) {
            return Ok(());
        }
        let announcements = self.layout.metadata_partition(WriterScope::Node);
        let end = || self.brokers.offset(&announcements, OffsetSpec::End);
        let is_stored = || {
            self.follower.catch_up(&self.brokers, std::slice::from_ref(&announcements), OffsetSpec::End)?;
            let stored = self.follower.metadata.get(MetadataKey::LAYOUT);
            let format = stored.map(|stored| (*self.layout).clone().restore(&stored)).transpose()?;
            Ok::<_, LogError>(format == Some(FORMAT))
        };
        if let Some(found) = found {
            let end_before = end()?;
            std::thread::sleep(SILENCE);
            // The announcements may be those of a new node that has come first.
            if end()? > end_before && !is_stored()? {
                let cause = "nodes of an earlier release still use this cluster; stop them all to upgrade it";
                return Err(LogError::Unavailable(cause.to_owned()));
            }
            tracing::info!(from = found, to = FORMAT, "upgrading the cluster's format");
        }
        self.announce(MetadataKey::LAYOUT, Some(self.layout.encode()));
        self.announcer.flush(STORE_TIMEOUT).map_err(unavailable)?;
        if is_stored()? { Ok(()) } else { Err(LogError::Unavailable("the cluster's format was not stored".to_owned())) }
    }
}
