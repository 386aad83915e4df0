//! The case folding of atoms. It works on each character alone, and makes equal any two texts that `ILIKE`, `LOWER`,
//! `UPPER` or a regular expression's `(?i)` could, so an index of folded texts misses nothing.

/// Appends the folded text to `folded`. Returns whether that is also the text's `LOWER`, as it is
/// unless the text has a letter such as `ß` or `ς`. If not, finding a folded literal in it does not prove a match.
pub fn fold_into(text: &str, folded: &mut String) -> bool {
    let first = folded.len();
    let mut is_lower_case = true;
    let mut rest = text;
    while let Some(ascii) = rest.bytes().position(|byte| !byte.is_ascii())
        && let Some(character) = rest[ascii..].chars().next()
    {
        folded.push_str(&rest[..ascii]);
        is_lower_case &= fold_character(character, folded);
        rest = &rest[ascii + character.len_utf8()..];
    }
    folded.push_str(rest);
    folded[first..].make_ascii_lowercase();
    is_lower_case
}

fn fold_character(character: char, folded: &mut String) -> bool {
    if !character.is_alphabetic() {
        folded.push(character);
        return true;
    }
    let start = folded.len();
    folded.extend(character.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase));
    // The lower case of a capital sigma depends on its neighbours.
    character != 'Σ' && folded[start..].chars().eq(character.to_lowercase())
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
