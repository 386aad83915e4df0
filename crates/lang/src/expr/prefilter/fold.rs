//! The case folding of atoms. It works on each character alone, and makes equal any two texts that `ILIKE`, `LOWER`,
//! `UPPER` or a regular expression's `(?i)` could, so an index of folded texts misses nothing.

/// Replaces the contents of `folded` with the folded text. Returns whether that is also the text's `LOWER`, as it is
/// unless the text has a letter such as `ß` or `ς`. If not, finding a folded literal in it does not prove a match.
#[inline]
pub fn fold_into(text: &str, folded: &mut String) -> bool {
    folded.clear();
    if text.is_ascii() {
        folded.push_str(text);
        folded.make_ascii_lowercase();
        return true;
    }
    let mut is_lower_case = true;
    for character in text.chars() {
        if !character.is_alphabetic() || character.is_ascii() {
            folded.push(character.to_ascii_lowercase());
            continue;
        }
        let start = folded.len();
        folded.extend(character.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase));
        // The lower case of a capital sigma depends on its neighbours.
        is_lower_case &= character != 'Σ' && folded[start..].chars().eq(character.to_lowercase());
    }
    is_lower_case
}

pub(in crate::expr) fn folded(text: &str) -> String {
    let mut folded = String::new();
    fold_into(text, &mut folded);
    folded
}

#[cfg(test)]
mod tests {
    use surmise_event::{Text, fold_case};

    use super::folded;

    #[test]
    fn every_character_folds_as_its_other_cases_do() {
        for character in '\0'..=char::MAX {
            let text = character.to_string();
            let wanted = folded(&text);
            assert_eq!(folded(&fold_case(&text)), wanted, "{character:?}");
            assert_eq!(folded(&Text::from_str_to_uppercase(&text)), wanted, "{character:?}");
        }
        assert_eq!(folded(&fold_case("ΟΔΟΣ")), folded("ΟΔΟΣ"));
    }
}
