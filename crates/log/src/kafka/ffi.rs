//! The calls into librdkafka whose results rdkafka does not pass on whole.

use std::ffi::{CStr, CString, c_char};
use std::fmt;
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::error::RDKafkaErrorCode as Code;

/// A buffer for librdkafka's text of an error.
pub(super) struct Message([u8; Self::CAPACITY]);

impl Message {
    pub(super) const CAPACITY: usize = 512;

    pub(super) fn as_mut_ptr(&mut self) -> *mut c_char {
        self.0.as_mut_ptr().cast()
    }
}

impl Default for Message {
    fn default() -> Self {
        Self([0; Self::CAPACITY])
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&CStr::from_bytes_until_nul(&self.0).unwrap_or_default().to_string_lossy())
    }
}

pub(super) struct NewTopic<'a> {
    pub(super) name: &'a str,
    /// With -1, the broker's default applies.
    pub(super) partitions: i32,
    pub(super) replicas: i32,
    pub(super) configs: &'a [(&'a str, String)],
}

/// Creates a topic. Unlike rdkafka's call, it returns the broker's own reason with an error's code.
#[expect(unsafe_code, reason = "rdkafka drops the broker's reason")]
pub(super) fn create_topic<C: rdkafka::ClientContext>(
    client: &rdkafka::client::Client<C>,
    topic: &NewTopic<'_>,
    timeout: Duration,
) -> Result<(), (Code, String)> {
    let text = |text: &str| CString::new(text).map_err(|error| (Code::InvalidArgument, error.to_string()));
    let name = text(topic.name)?;
    let configs = topic.configs.iter().map(|(key, value)| Ok((text(key)?, text(value)?)));
    let configs = configs.collect::<Result<Vec<_>, _>>()?;
    let mut message = Message::default();
    let (buffer, capacity) = (message.as_mut_ptr(), Message::CAPACITY);
    // SAFETY: each object is destroyed once, after its last use, and a result's text is copied before its event is
    // destroyed. The client and the strings outlive the block.
    unsafe {
        let mut new = native::rd_kafka_NewTopic_new(name.as_ptr(), topic.partitions, topic.replicas, buffer, capacity);
        if new.is_null() {
            return Err((Code::InvalidArgument, message.to_string()));
        }
        for (key, value) in &configs {
            native::rd_kafka_NewTopic_set_config(new, key.as_ptr(), value.as_ptr());
        }
        let client = client.native_ptr();
        let options =
            native::rd_kafka_AdminOptions_new(client, native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_CREATETOPICS);
        native::rd_kafka_AdminOptions_set_request_timeout(options, timeout.as_millis() as i32, buffer, capacity);
        native::rd_kafka_AdminOptions_set_operation_timeout(options, timeout.as_millis() as i32 / 2, buffer, capacity);
        let queue = native::rd_kafka_queue_new(client);
        native::rd_kafka_CreateTopics(client, &mut new, 1, options, queue);
        let event = native::rd_kafka_queue_poll(queue, 2 * timeout.as_millis() as i32);
        let mut outcome = (Code::OperationTimedOut, String::new());
        if !event.is_null() {
            let (mut code, mut reason) =
                (native::rd_kafka_event_error(event), native::rd_kafka_event_error_string(event));
            let result = native::rd_kafka_event_CreateTopics_result(event);
            if Code::from(code) == Code::NoError && !result.is_null() {
                let mut count = 0;
                let topics = native::rd_kafka_CreateTopics_result_topics(result, &mut count);
                if count > 0 {
                    code = native::rd_kafka_topic_result_error(*topics);
                    reason = native::rd_kafka_topic_result_error_string(*topics);
                }
            }
            outcome.0 = code.into();
            if !reason.is_null() {
                outcome.1 = CStr::from_ptr(reason).to_string_lossy().into_owned();
            }
            native::rd_kafka_event_destroy(event);
        }
        native::rd_kafka_queue_destroy(queue);
        native::rd_kafka_AdminOptions_destroy(options);
        native::rd_kafka_NewTopic_destroy(new);
        if outcome.0 == Code::NoError { Ok(()) } else { Err(outcome) }
    }
}
