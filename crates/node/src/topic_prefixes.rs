//! Which topics a caller's statements may write to, by the setting `topic_prefixes`.

use surmise_access::{Caller, Role};

use crate::settings::Settings;

const NAME: &str = "{name}";

impl Settings {
    pub(crate) fn objection_to_topic(&self, caller: &Caller, topic: &str) -> Option<String> {
        let own = |prefix: &String| match (caller.owner(), prefix.split_once(NAME)) {
            (Some((name, _)), _) => prefix.replace(NAME, name),
            (None, parts) => parts.map_or(&**prefix, |(before, _)| before).to_owned(),
        };
        match &Vec::from_iter(self.topic_prefixes.iter().map(own))[..] {
            [] if caller.role() == Role::Admin => None,
            [] => Some("a subscriber may write to no topic, since the setting topic_prefixes is empty".to_owned()),
            prefixes if prefixes.iter().any(|prefix| topic.starts_with(prefix)) => {
                self.trespass(caller.owner()?.0, topic)
            }
            prefixes => {
                Some(format!("rows may not go to the topic {topic}: it must begin with {}", prefixes.join(" or ")))
            }
        }
    }

    /// Says so if the topic is another subscriber's. One name may begin with another, as `a.b` does with `a`, so a
    /// topic belongs to the subscriber whose prefix is the longest that it has.
    pub(crate) fn trespass(&self, owner: &str, topic: &str) -> Option<String> {
        let tokens = self.tokens.as_ref()?.borrow();
        let claim = |prefix: &String, name: &str| {
            Some(prefix.replace(NAME, name)).filter(|prefix| topic.starts_with(prefix)).map(|prefix| prefix.len())
        };
        if self.topic_prefixes.iter().any(|shared| !shared.contains(NAME) && topic.starts_with(shared)) {
            return None;
        }
        let own_claim = self.topic_prefixes.iter().filter_map(|prefix| claim(prefix, owner)).max();
        let is_claimed_by_another = |prefix: &String| {
            let rest = prefix.split_once(NAME).and_then(|(before, _)| topic.strip_prefix(before)).unwrap_or_default();
            let mut names = (1..=rest.len()).filter_map(|length| rest.get(..length));
            names.any(|name| tokens.past_owners.has_subscriber(name) && claim(prefix, name) > own_claim)
        };
        let is_anothers = self.topic_prefixes.iter().any(is_claimed_by_another);
        is_anothers.then(|| format!("rows may not go to the topic {topic}: it has another subscriber's prefix"))
    }
}
