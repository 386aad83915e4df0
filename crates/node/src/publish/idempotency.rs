//! Makes a publish request safe to repeat. Its outcome is committed with its events, as a receipt under its idempotency
//! key.

use openssl::sha::Sha256;
use surmise_access::Caller;
use surmise_dataflow::NodeError;
use surmise_dataflow::records;
use surmise_engine::Statement;
use surmise_log::{Archive, Operation, ReceiptKey, ReceiptLookup};

use super::{BodyFormat, PublishError, PublishOutcome};

type Digest = [u8; 16];

/// A request's `Idempotency-Key`, scoped to its caller and stream.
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
pub(super) enum EarlierRequest {
    None,
    /// An earlier request with the same body was committed, with this outcome.
    Stored(PublishOutcome),
    /// The earlier outcome is not known yet. The request fails with this error if it times out waiting.
    Unknown(PublishError),
}

/// An idempotency key, and the fingerprint of the body that was sent with it.
pub(super) struct KeyedRequest {
    key: ReceiptKey,
    fingerprint: Digest,
}

impl KeyedRequest {
    /// `text` must be the unpacked body, since gzip includes a timestamp that could differ between retries.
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

    /// The operation that stores the outcome under the key.
    pub(super) fn receipt(&self, outcome: &PublishOutcome) -> Operation {
        Operation::Receipt(self.key, records::encode(&(self.fingerprint, outcome)))
    }

    /// Looks up the key's receipt. Fails if the key was used with another body.
    pub(super) fn earlier_request(&self, log: &dyn Archive) -> Result<EarlierRequest, PublishError> {
        match log.receipt(self.key) {
            ReceiptLookup::Absent => Ok(EarlierRequest::None),
            ReceiptLookup::Pending => Ok(EarlierRequest::Unknown(PublishError::KeyInProgress)),
            ReceiptLookup::Loading => {
                let cause = "this node has yet to read the idempotency keys".to_owned();
                Ok(EarlierRequest::Unknown(NodeError::Unavailable(cause).into()))
            }
            ReceiptLookup::Stored(receipt) => {
                let (fingerprint, outcome): (Digest, _) = records::decode(&receipt)?;
                if fingerprint == self.fingerprint {
                    Ok(EarlierRequest::Stored(outcome))
                } else {
                    Err(PublishError::KeyReused)
                }
            }
        }
    }
}
