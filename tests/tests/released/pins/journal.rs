//! Moves a journal of version 1 to other cgroups. It works on the wire format, so every other byte stays as stored.

use cgdev_tests::Sandbox;
use prost::{decode_length_delimiter as decode_varint, encode_length_delimiter as encode_varint};

const FRAME_HEAD: usize = 16;

/// `JournalRecord.written`, and the `cgroup_id` and `path` of its entries.
const WRITTEN: usize = 2;
const CGROUP_ID: usize = 2;
const PATH: usize = 3;

/// The value of a protobuf field. Version 1 has no other wire types.
enum Value {
    Number(usize),
    Bytes(Vec<u8>),
}

/// The journal, with each cgroup replaced by the sandbox's of the same name.
pub fn moved_into(sandbox: &Sandbox, journal: &[u8]) -> Vec<u8> {
    let end_of_frame = |bytes: &[u8]| FRAME_HEAD + u32::from_le_bytes(bytes.as_chunks().0[1]) as usize;
    let (header, mut records) = journal.split_at(end_of_frame(journal));
    let mut moved = header.to_vec();
    while !records.is_empty() {
        let (frame, rest) = records.split_at(end_of_frame(records));
        let mut record = decode(&frame[FRAME_HEAD..]);
        for field in &mut record {
            if let (WRITTEN, Value::Bytes(entry)) = field {
                *entry = moved_entry(sandbox, entry);
            }
        }
        let payload = encode(&record);
        let head = [*b"\xff\0cg", (payload.len() as u32).to_le_bytes(), crc32fast::hash(&payload).to_le_bytes()];
        moved.extend([head.as_flattened(), &crc32fast::hash(head.as_flattened()).to_le_bytes(), &payload].concat());
        records = rest;
    }
    moved
}

fn moved_entry(sandbox: &Sandbox, entry: &[u8]) -> Vec<u8> {
    let mut fields = decode(entry);
    let Some((_, Value::Bytes(path))) = fields.iter().find(|field| field.0 == PATH) else { panic!("no path") };
    let cgroup = sandbox.root().join(String::from_utf8_lossy(path).rsplit('/').next().unwrap());
    for (tag, value) in &mut fields {
        match *tag {
            CGROUP_ID => *value = Value::Number(cgroup.id().try_into().unwrap()),
            PATH => *value = Value::Bytes(cgroup.path().into_bytes()),
            _ => {}
        }
    }
    encode(&fields)
}

fn decode(mut message: &[u8]) -> Vec<(usize, Value)> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let [key, number] = [(); 2].map(|()| decode_varint(&mut message).unwrap());
        let bytes = (key & 7 == 2).then(|| message.split_off(..number).unwrap().to_vec());
        fields.push((key >> 3, bytes.map_or(Value::Number(number), Value::Bytes)));
    }
    fields
}

fn encode(fields: &[(usize, Value)]) -> Vec<u8> {
    let mut message = Vec::new();
    for (tag, value) in fields {
        let (head, bytes) = match value {
            Value::Number(number) => ([tag << 3, *number], &[][..]),
            Value::Bytes(bytes) => ([tag << 3 | 2, bytes.len()], &bytes[..]),
        };
        head.into_iter().for_each(|number| encode_varint(number, &mut message).unwrap());
        message.extend(bytes);
    }
    message
}
