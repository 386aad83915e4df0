//! Finds which of many networks an address lies in. That costs one hash probe for each prefix length in use.

use foldhash::HashMap;
use surmise_event::{IpNet, Value};

use super::atoms::AtomKey;
use super::batch::address;
use super::lengths::Lengths;

#[derive(Default)]
pub(super) struct Networks {
    /// The networks have no bits set past their prefixes.
    keys: HashMap<IpNet, AtomKey>,
    /// The prefix lengths of IPv4, and then those of IPv6.
    lengths: [Lengths; 2],
}

fn family(network: IpNet) -> usize {
    usize::from(network.addr().is_ipv6())
}

impl Networks {
    pub(super) fn insert(&mut self, network: IpNet, key: AtomKey) {
        self.lengths[family(network)].add(network.prefix_len().into());
        self.keys.insert(network, key);
    }

    pub(super) fn remove(&mut self, network: IpNet) {
        self.lengths[family(network)].remove(network.prefix_len().into());
        self.keys.remove(&network);
    }

    #[inline]
    pub(super) fn find(&self, value: &Value, found: impl FnMut(AtomKey)) {
        let Some(address) = (!self.keys.is_empty()).then(|| address(value)).flatten() else { return };
        let lengths = self.lengths[family(address)].up_to(address.prefix_len().into());
        let networks = lengths.filter_map(|(length, ())| IpNet::new(address.addr(), length as u8).ok());
        networks.filter_map(|network| self.keys.get(&network.trunc())).copied().for_each(found);
    }
}
