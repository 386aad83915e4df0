//! Reads the spelling of a time that most records use, such as `2026-01-05T09:00:00.250Z`, several times faster than
//! the general parser.
//!
//! Invariant: it either gives the time that `Timestamp::parse` gives, or gives up.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use surmise_event::Timestamp;

use crate::scan::POWERS_OF_TEN;

const MAX_DECIMALS: usize = 9;

#[inline(never)]
pub(crate) fn parse(text: &str) -> Option<Timestamp> {
    let (whole, rest) = text.as_bytes().split_first_chunk::<19>()?;
    let [_, _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', _, _, b':', _, _] = whole else { return None };
    let nanos = match rest {
        [b'Z'] => 0,
        [b'.', decimals @ .., b'Z'] if (1..=MAX_DECIMALS).contains(&decimals.len()) => {
            number(decimals)? * POWERS_OF_TEN[MAX_DECIMALS - decimals.len()] as i32
        }
        _ => return None,
    };
    let pair = |at: usize| number(&whole[at..at + 2]).map(|pair| pair as i8);
    let year = number(&whole[..4])? as i16;
    let civil = DateTime::new(year, pair(5)?, pair(8)?, pair(11)?, pair(14)?, pair(17)?, nanos).ok()?;
    Timestamp::from_civil(civil, Offset::UTC)
}

/// The number that up to nine digits spell.
#[inline(always)]
fn number(digits: &[u8]) -> Option<i32> {
    digits.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| 10 * number + i32::from(digit - b'0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_general_parsers_time_or_gives_up() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let time = Timestamp::clamped(rng.i64(Timestamp::EARLIEST.micros()..Timestamp::LATEST.micros()));
            let mut bytes = time.to_string().into_bytes();
            bytes.splice(rng.usize(19..22)..bytes.len() - 1, (0..rng.usize(..11)).map(|_| rng.digit(10) as u8));
            let changed = rng.usize(..bytes.len());
            bytes[changed] = *rng.choice(b"0011223456789-:.Z+").unwrap();
            let text = String::from_utf8(bytes).unwrap();
            if let Some(time) = parse(&text) {
                assert_eq!(Some(time), Timestamp::parse(&text), "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 2_000, "it took only {accepted} times");
    }
}
