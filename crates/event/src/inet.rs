//! The text and the order of INET values, which follow PostgreSQL's.
//! An INET is an IPv4 or IPv6 address with a prefix length. The bits after the prefix need not be zero.

use std::cmp::Ordering;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

/// Parses `address` or `address/length`. With a length, an IPv4 address may end after its prefix, as in `10.1/16`.
///
/// `IpNet`'s own parser requires the length. It also accepts leading zeros, which some programs read as octal.
pub fn parse(text: &str) -> Option<IpNet> {
    let Some((address, length)) = text.split_once('/') else {
        return text.parse::<IpAddr>().ok().map(IpNet::from);
    };
    let length: u8 = length.parse().ok().filter(|_| !length.starts_with('+'))?;
    let octets = address.split('.').count();
    let is_abbreviated = !address.contains(':') && (usize::from(length / 8)..4).contains(&octets);
    let address =
        if is_abbreviated { format!("{address}{}", ".0".repeat(4 - octets)).parse() } else { address.parse() };
    IpNet::new(address.ok()?, length).ok()
}

/// The value as a row shows it: a single host has no prefix length.
pub fn display(inet: IpNet) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        if inet.prefix_len() == inet.max_prefix_len() { write!(f, "{}", inet.addr()) } else { write!(f, "{inet}") }
    })
}

/// IPv4 comes before IPv6, and a network comes before everything within it.
pub(crate) fn compare(a: &IpNet, b: &IpNet) -> Ordering {
    let rank = |inet: &IpNet| (inet.network(), inet.prefix_len(), inet.addr());
    rank(a).cmp(&rank(b))
}
