//! Generates texts, lists and addresses, and the conditions that test them. The alphabet is small, so that tests often
//! hold, and has the letters whose case is irregular.

use fastrand::Rng;
use surmise_event::{Value, inet};

use super::condition::Visible;
use super::statement::StatementGenerator;
use crate::model::Expr;

const COMMON_LETTERS: [&str; 4] = ["a", "A", "b", "s"];
/// The last of these is the Kelvin sign.
const RARE_LETTERS: [&str; 16] =
    ["é", "É", "ß", "S", "ſ", "Σ", "σ", "ς", "İ", "i", " ", "%", "\\", "k", "K", "\u{212a}"];
const REGEX_PARTS: [&str; 16] = [
    "a",
    "b",
    "ab",
    "s",
    "ss",
    "É",
    "σ",
    "k",
    "[aA]",
    "[^a]",
    r"\w",
    r"\W",
    r"\b",
    "(a|bs|)",
    "(?:ab|ba)",
    r"\p{Greek}",
];
const NETWORKS: [&str; 10] = [
    "10.0.0.1",
    "10.0.1.1",
    "10.0.0.0/24",
    "10.0.0.9/8",
    "11.0.0.1",
    "0.0.0.0/0",
    "a00::1",
    "a00::/8",
    "::ffff:10.0.0.1",
    "::/0",
];

fn letter(rng: &mut Rng) -> &'static str {
    if rng.u8(..5) == 0 { rng.choice(RARE_LETTERS) } else { rng.choice(COMMON_LETTERS) }.unwrap()
}

/// A text of up to `max` letters, which may be empty. A few are too long to be indexed whole.
fn text(rng: &mut Rng, max: usize) -> String {
    let letters: String = (0..rng.usize(..=max)).map(|_| letter(rng)).collect();
    if rng.u8(..40) == 0 { "b".repeat(255) + &letters } else { letters }
}

/// An event's values for the columns `t`, `tags` and `ip`.
pub(super) fn values(rng: &mut Rng) -> [Value; 3] {
    let max = rng.choice([2, 6, 12]).unwrap();
    let values = [
        Value::Text(text(rng, max).into()),
        Value::List((0..rng.usize(..3)).map(|_| Value::Text(text(rng, 1).into())).collect()),
        Value::Inet(inet::parse(rng.choice(NETWORKS).unwrap()).unwrap()),
    ];
    values.map(|value| if rng.u8(..8) == 0 { Value::Null } else { value })
}

impl StatementGenerator {
    /// Tests of text and others, under up to `depth` levels of every operator that combines conditions.
    pub(super) fn text_logic(&mut self, visible: &Visible, depth: u8) -> Expr {
        if depth == 0 {
            return if self.one_in(4) { self.logic(visible, 0) } else { self.text_test() };
        }
        let depth = self.form.u8(..depth);
        // The truth of a noisy condition can only be combined by `AND`, `OR` and `NOT`.
        let certain = Visible { is_noisy: false, earlier: visible.earlier.clone(), ..*visible };
        match self.form.u8(..12) {
            0..3 => self.text_logic(visible, depth).binary("AND", self.text_logic(visible, depth)),
            3..6 => self.text_logic(visible, depth).binary("OR", self.text_logic(visible, depth)),
            6 | 7 => Expr::Not(Box::new(self.text_logic(visible, depth))),
            8 => {
                let operator = self.pick(&["IS", "IS NOT"]);
                self.text_logic(&certain, depth).binary(operator, Expr::Bool(self.constants.bool()))
            }
            9 => Expr::Call("COALESCE", vec![self.text_logic(&certain, depth), Expr::Bool(self.constants.bool())]),
            10 => {
                let listed = (0..self.pick(&[3, 50])).map(|_| Expr::Text(text(&mut self.constants, 3) + "É"));
                Expr::In(Box::new(Expr::Column("t")), listed.chain([Expr::Text("a".to_owned())]).collect())
            }
            _ => self.text_test(),
        }
    }

    pub(super) fn text_test(&mut self) -> Expr {
        let subject = match self.form.u8(..6) {
            0 => Expr::Call("LOWER", vec![Expr::Column("t")]),
            1 if self.one_in(2) => Expr::Call("UPPER", vec![Expr::Column("t")]),
            _ => Expr::Column("t"),
        };
        let literal = Expr::Text(text(&mut self.constants, 2));
        match self.form.u8(..14) {
            0..3 => subject.binary("LIKE", self.like_pattern()),
            3..7 => subject.binary("ILIKE", self.like_pattern()),
            7 | 8 => subject.binary("MATCHES", self.regex()),
            9 => Expr::Call(self.pick(&["STARTS_WITH", "ENDS_WITH"]), vec![subject, literal]),
            10 => subject.binary(self.pick(&["=", "=", "<>"]), literal),
            11 => Expr::Call("LIST_CONTAINS", vec![Expr::Column("tags"), literal]),
            12 if self.one_in(2) => Expr::IsNull(Box::new(subject)),
            _ => Expr::Column("ip").binary("<<=", Expr::Text(self.constants.choice(NETWORKS).unwrap().to_owned())),
        }
    }

    fn like_pattern(&mut self) -> Expr {
        let rng = &mut self.constants;
        let shape = rng.choice(["%#%", "%#%", "%#%", "#%", "%#", "#", "#%#", "%#_#%", "_#%", r"%#\%%"]).unwrap();
        let mut pieces = shape.split('#');
        let first = pieces.next().unwrap().to_owned();
        Expr::Text(pieces.fold(first, |pattern, piece| pattern + &text(rng, 3) + piece))
    }

    fn regex(&mut self) -> Expr {
        let rng = &mut self.constants;
        let mut source = rng.choice(["", "", "(?i)", "^"]).unwrap().to_owned();
        for _ in 0..rng.usize(..4) {
            source += rng.choice(REGEX_PARTS).unwrap();
            source += rng.choice(["", "", "", "", "?", "+", "*", "{2}", "|"]).unwrap();
        }
        Expr::Text(source)
    }
}
