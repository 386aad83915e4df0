//! Decides which topics a caller's statements may write to, by the setting `topic_prefixes`.

use surmise_access::{Caller, Role};

use crate::settings::Settings;

/// In a prefix, this stands for the subscriber's name.
const NAME_PLACEHOLDER: &str = "{name}";

impl Settings {
    /// Why the caller may not write to the topic, or `None` if the caller may.
    pub(crate) fn topic_refusal(&self, caller: &Caller, topic: &str) -> Option<String> {
        // A caller who is not a subscriber needs to match only the part before the placeholder.
        let prefix_for_caller = |prefix: &String| match (caller.owner(), prefix.split_once(NAME_PLACEHOLDER)) {
            (Some((name, _)), _) => prefix.replace(NAME_PLACEHOLDER, name),
            (None, parts) => parts.map_or(&**prefix, |(before, _)| before).to_owned(),
        };
        match &Vec::from_iter(self.topic_prefixes.iter().map(prefix_for_caller))[..] {
            [] if caller.role() == Role::Admin => None,
            [] => Some("a subscriber may write to no topic, since the setting topic_prefixes is empty".to_owned()),
            prefixes if prefixes.iter().any(|prefix| topic.starts_with(prefix)) => {
                self.foreign_prefix_refusal(caller.owner()?.0, topic)
            }
            prefixes => {
                Some(format!("rows may not go to the topic {topic}: it must begin with {}", prefixes.join(" or ")))
            }
        }
    }

    /// Returns a refusal if the topic belongs to a subscriber other than `owner`. One name may begin with another, as
    /// `a.b` begins with `a`, so a topic belongs to the subscriber with the longest matching prefix.
    pub(crate) fn foreign_prefix_refusal(&self, owner: &str, topic: &str) -> Option<String> {
        let tokens = self.tokens.as_ref()?.borrow();
        let matched_length = |prefix: &String, name: &str| {
            Some(prefix.replace(NAME_PLACEHOLDER, name))
                .filter(|prefix| topic.starts_with(prefix))
                .map(|prefix| prefix.len())
        };
        // A prefix without the placeholder is open to all subscribers.
        if self.topic_prefixes.iter().any(|shared| !shared.contains(NAME_PLACEHOLDER) && topic.starts_with(shared)) {
            return None;
        }
        let own_length = self.topic_prefixes.iter().filter_map(|prefix| matched_length(prefix, owner)).max();
        let is_claimed_by_another = |prefix: &String| {
            let rest = prefix
                .split_once(NAME_PLACEHOLDER)
                .and_then(|(before, _)| topic.strip_prefix(before))
                .unwrap_or_default();
            let mut names = (1..=rest.len()).filter_map(|length| rest.get(..length));
            names.any(|name| tokens.past_owners.has_subscriber(name) && matched_length(prefix, name) > own_length)
        };
        let belongs_to_another = self.topic_prefixes.iter().any(is_claimed_by_another);
        belongs_to_another.then(|| format!("rows may not go to the topic {topic}: it has another subscriber's prefix"))
    }
}
