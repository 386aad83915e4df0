//! Reads a Kafka record's headers as bytes. Kafka does not check that a header's name is UTF-8, and rdkafka's own
//! accessor panics on a name that is not.

use std::ffi::CStr;
use std::ptr;

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK;

/// The name and value of each header that has a value.
#[expect(unsafe_code, reason = "rdkafka has no safe way to a name's bytes")]
pub(super) fn headers_of<'a>(message: &'a BorrowedMessage<'_>) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let mut headers = ptr::null_mut();
    // SAFETY: the message is alive, and it owns the list that this call lends.
    let has_headers = unsafe { rd_kafka_message_headers(message.ptr(), &mut headers) } == OK;
    let header_at = move |index| {
        let mut name = ptr::null();
        let mut value = ptr::null();
        let mut size = 0;
        // SAFETY: the list lives as long as the message, and an index past its end is only an error. On success the
        // name ends in a null byte, and a value that is not null has `size` bytes; the list owns both.
        unsafe {
            (has_headers && rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size) == OK).then(
                || {
                    let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast::<u8>(), size));
                    (CStr::from_ptr(name).to_bytes(), value)
                },
            )
        }
    };
    (0..).map_while(header_at).filter_map(|(name, value)| Some((name, value?)))
}
