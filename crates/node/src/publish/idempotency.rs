//! Makes a publish safe to repeat. Its outcome is committed with its events, as a receipt under its key.

use openssl::sha::Sha256;
use surmise_access::Caller;
use surmise_engine::Statement;
use surmise_log::{Log, Lookup, Operation, ReceiptKey};

use super::{BodyFormat, PublishError, PublishOutcome};
use crate::error::NodeError;
use crate::records;

type Digest = [u8; 16];

/// A caller's key, which means nothing to other callers or on other streams.
#[derive(Clone, Copy)]
pub struct IdempotencyKey(ReceiptKey);

impl IdempotencyKey {
    pub fn new(caller: &Caller, stream: &Statement, key: &[u8]) -> Self {
        let scope = [caller.name().as_bytes(), &stream.id.0.to_le_bytes()];
        Self(ReceiptKey {
            scope: u128::from_le_bytes(digest(scope)) as u64,
            digest: digest(scope.into_iter().chain([key])),
        })
    }
}

/// The hash is cryptographic, so that no caller can make up a key that collides with another's.
fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let hash = hasher.finish();
    std::array::from_fn(|index| hash[index])
}

/// What is known of earlier requests with a key.
pub(super) enum Earlier {
    None,
    Stored(PublishOutcome),
    /// It may be known soon. If not, this is the answer.
    Unknown(PublishError),
}

/// A key, and the fingerprint of what was sent with it.
pub(super) struct KeyedRequest {
    key: ReceiptKey,
    fingerprint: Digest,
}

impl KeyedRequest {
    /// `text` is unpacked, since gzip puts the time into what it writes.
    pub(super) fn new(IdempotencyKey(key): IdempotencyKey, format: &BodyFormat, text: &[u8]) -> Self {
        let mut attributes = match format {
            BodyFormat::CloudEventData(attributes) => Vec::from_iter(attributes),
            _ => Vec::new(),
        };
        // Headers come in any order.
        attributes.sort();
        let parts = attributes.into_iter().flat_map(|(name, value)| [&name[..], &value[..]]);
        Self { key, fingerprint: digest(parts.chain([text])) }
    }

    pub(super) fn receipt(&self, outcome: &PublishOutcome) -> Operation {
        Operation::Receipt(self.key, records::encode(&(self.fingerprint, outcome)))
    }

    pub(super) fn earlier(&self, log: &dyn Log) -> Result<Earlier, PublishError> {
        match log.receipt(self.key) {
            Lookup::Absent => Ok(Earlier::None),
            Lookup::Pending => Ok(Earlier::Unknown(PublishError::KeyInProgress)),
            Lookup::Loading => {
                let cause = "this node has yet to read the idempotency keys".to_owned();
                Ok(Earlier::Unknown(NodeError::Unavailable(cause).into()))
            }
            Lookup::Stored(receipt) => {
                let (fingerprint, outcome): (Digest, _) = records::decode(&receipt)?;
                if fingerprint == self.fingerprint {
                    Ok(Earlier::Stored(outcome))
                } else {
                    Err(PublishError::KeyReused)
                }
            }
        }
    }
}
