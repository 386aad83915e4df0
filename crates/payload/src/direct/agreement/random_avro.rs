//! Generates Avro schemas of every type, and their records.

use fastrand::Rng;

use super::{NAMES, TEXTS, Writer, float, integer, pick, write_varint};
use crate::avro::Avro;
use crate::codec::Codec;

type Write = fn(&mut Rng, &mut Vec<u8>);

const INT: Write = |rng, out| write_long(integer(rng, 32), out);
const LONG: Write = |rng, out| write_long(integer(rng, 64), out);
const STRING: Write = |rng, out| write_bytes(pick(rng, &TEXTS).as_bytes(), out);
const BYTES: Write = |rng, out| write_bytes(&integer(rng, 64).to_be_bytes()[rng.usize(..8)..], out);
const FIXED: Write = |rng, out| out.extend(rng.i32(..).to_be_bytes());

/// The types that have no parts. Each `@` stands for a new name.
const SCALARS: [(&str, Write); 26] = [
    (r#""null""#, |_, _| {}),
    (r#""boolean""#, |rng, out| out.push(rng.u8(..2))),
    (r#""int""#, INT),
    (r#""long""#, LONG),
    (r#""float""#, |rng, out| out.extend((float(rng) as f32).to_le_bytes())),
    (r#""double""#, |rng, out| out.extend(float(rng).to_le_bytes())),
    (r#""string""#, STRING),
    (r#"{"type": "string"}"#, STRING),
    (r#""bytes""#, BYTES),
    (r#"{"type": "fixed", "name": "@", "size": 4}"#, FIXED),
    (r#"{"type": "enum", "name": "@", "symbols": ["no", "yes", "X"]}"#, |rng, out| write_long(rng.i64(0..3), out)),
    (r#"{"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}"#, BYTES),
    (r#"{"type": "fixed", "name": "@", "size": 4, "logicalType": "decimal", "precision": 9, "scale": 3}"#, FIXED),
    (r#"{"type": "bytes", "logicalType": "big-decimal"}"#, |rng, out| {
        let mut parts = Vec::new();
        BYTES(rng, &mut parts);
        INT(rng, &mut parts);
        write_bytes(&parts, out);
    }),
    (r#"{"type": "string", "logicalType": "uuid"}"#, |rng, out| {
        write_bytes(format!("{:032X}", rng.u128(..)).as_bytes(), out)
    }),
    (r#"{"type": "fixed", "name": "@", "size": 16, "logicalType": "uuid"}"#, |rng, out| {
        out.extend(rng.u128(..).to_be_bytes())
    }),
    (r#"{"type": "fixed", "name": "@", "size": 12, "logicalType": "duration"}"#, |rng, out| {
        out.extend(&rng.u128(..).to_be_bytes()[..12])
    }),
    (r#"{"type": "int", "logicalType": "date"}"#, INT),
    (r#"{"type": "int", "logicalType": "time-millis"}"#, INT),
    (r#"{"type": "long", "logicalType": "time-micros"}"#, LONG),
    (r#"{"type": "long", "logicalType": "timestamp-millis"}"#, LONG),
    (r#"{"type": "long", "logicalType": "timestamp-micros"}"#, LONG),
    (r#"{"type": "long", "logicalType": "timestamp-nanos"}"#, LONG),
    (r#"{"type": "long", "logicalType": "local-timestamp-millis"}"#, LONG),
    (r#"{"type": "long", "logicalType": "local-timestamp-micros"}"#, LONG),
    (r#"{"type": "long", "logicalType": "local-timestamp-nanos"}"#, LONG),
];

#[derive(Clone)]
enum Shape {
    Scalar(Write),
    /// A union of null and this.
    Optional(Box<Shape>),
    Record(Vec<Shape>),
    Array(Box<Shape>),
    Map(Box<Shape>),
    /// A reference to the outermost record.
    Root,
}

fn write_long(number: i64, out: &mut Vec<u8>) {
    write_varint((number << 1 ^ number >> 63) as u64, out);
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend(bytes);
}

impl Shape {
    /// `root` is `None` where the record must stop nesting.
    fn write(&self, root: Option<&Shape>, rng: &mut Rng, out: &mut Vec<u8>) {
        match self {
            Self::Scalar(write) => write(rng, out),
            Self::Optional(shape) => {
                let is_set = rng.u8(..4) > 0 && (root.is_some() || !matches!(**shape, Self::Root));
                write_long(is_set.into(), out);
                if is_set {
                    shape.write(root, rng, out);
                }
            }
            Self::Record(fields) => fields.iter().for_each(|field| field.write(root, rng, out)),
            Self::Array(item) | Self::Map(item) => {
                for _ in 0..rng.u8(..3) {
                    let count = rng.i64(1..3);
                    let mut block = Vec::new();
                    for _ in 0..count {
                        if let Self::Map(_) = self {
                            write_bytes(pick(rng, &TEXTS[..5]).as_bytes(), &mut block);
                        }
                        item.write(root, rng, &mut block);
                    }
                    let header = if rng.bool() { vec![count] } else { vec![-count, block.len() as i64] };
                    header.into_iter().for_each(|number| write_long(number, out));
                    out.extend(block);
                }
                out.push(0);
            }
            Self::Root => root.expect("an optional root is left out").write(None, rng, out),
        }
    }
}

struct Generator<'a> {
    rng: &'a mut Rng,
    names: usize,
    /// The named types that have been defined, each as a reference to it.
    defined: Vec<(String, Shape)>,
}

impl Generator<'_> {
    fn any(&mut self, depth: u8) -> (String, Shape) {
        let optional = |(text, shape)| (format!(r#"["null", {text}]"#), Shape::Optional(Box::new(shape)));
        match self.rng.u8(..16) {
            0 if depth == 2 => optional((r#""T0""#.to_owned(), Shape::Root)),
            1..5 => match self.not_union(depth) {
                null if null.0 == SCALARS[0].0 => null,
                other => optional(other),
            },
            _ => self.not_union(depth),
        }
    }

    fn not_union(&mut self, depth: u8) -> (String, Shape) {
        match self.rng.u8(..12) {
            0 | 1 if depth > 0 => self.record(depth - 1),
            2 if depth > 0 => {
                let (text, shape) = self.any(depth - 1);
                (format!(r#"{{"type": "array", "items": {text}}}"#), Shape::Array(Box::new(shape)))
            }
            3 if depth > 0 => {
                let (text, shape) = self.any(depth - 1);
                (format!(r#"{{"type": "map", "values": {text}}}"#), Shape::Map(Box::new(shape)))
            }
            4 if let Some(defined) = self.rng.choice(&self.defined) => defined.clone(),
            _ => {
                let (text, write) = pick(self.rng, &SCALARS);
                let name = self.new_name();
                if text.contains('@') {
                    self.defined.push((format!("{name:?}"), Shape::Scalar(write)));
                }
                (text.replace('@', &name), Shape::Scalar(write))
            }
        }
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("T{}", self.names - 1)
    }

    fn record(&mut self, depth: u8) -> (String, Shape) {
        let name = self.new_name();
        let namespace = if name == "T0" && self.rng.bool() { r#""namespace": "x.y","# } else { "" };
        let mut names = NAMES;
        self.rng.shuffle(&mut names);
        let fields = names[..self.rng.usize(..3) + 2 * usize::from(depth)].iter().map(|name| {
            let (text, shape) = self.any(depth);
            (format!(r#"{{"name": "{name}", "type": {text}}}"#), shape)
        });
        let (texts, shapes): (Vec<_>, _) = fields.unzip();
        let shape = Shape::Record(shapes);
        self.defined.push((format!("{name:?}"), shape.clone()));
        (format!(r#"{{"type": "record", {namespace} "name": "{name}", "fields": [{}]}}"#, texts.join(", ")), shape)
    }
}

pub(super) fn writer(rng: &mut Rng) -> Writer {
    let (source, root) = Generator { rng, names: 0, defined: Vec::new() }.record(2);
    let avro = Avro::compile(&source, std::iter::empty()).unwrap_or_else(|error| panic!("{source}: {error}"));
    let record = move |rng: &mut Rng| {
        let mut bytes = Vec::new();
        root.write(Some(&root), rng, &mut bytes);
        bytes
    };
    Writer { source, codec: Codec::Avro(avro), record: Box::new(record) }
}
