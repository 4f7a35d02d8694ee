//! A table as the bytes of a frozen map.
//!
//! | Part | Each | Holds |
//! |---|---|---|
//! | header | | see [`Header`] |
//! | ranges | 64 bits | `row << 28 \| first minor << 8 \| requests`, where `row` is the index of the row's first range |
//! | padding | 64 bits | values above any range, so that a search as wide as the widest row may start at the last |
//! | majors | 32 bits | `first key << 19 \| row` |
//!
//! Both lists ascend as whole numbers, so a search compares entries without taking them apart.

use bytemuck::{Pod, Zeroable};
use cgdev_state::limits::MINORS;
use cgdev_state::{Requests, Table, TableBuilder};

pub(crate) const KEY_SHIFT: u32 = 19;
pub(crate) const ROW_SHIFT: u32 = 28;
pub(crate) const MINOR_SHIFT: u32 = 8;

const MAGIC: [u8; 8] = *b"cgdev\0\0\x01";
const PADDING: u64 = u64::MAX >> 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    /// Ends in the layout's version.
    magic: [u8; 8],
    pub(crate) majors: u32,
    pub(crate) ranges: u32,
    pub(crate) widest_row: u32,
    /// 1 if refusals are only reported.
    pub(crate) audit: u32,
    /// The id of the reporters' map: a program is not shared with those that report elsewhere.
    pub(crate) reporters: u32,
    reserved: u32,
}

impl Header {
    pub(crate) const RANGES_OFFSET: usize = size_of::<Self>();

    pub(crate) fn majors_offset(&self) -> usize {
        Self::RANGES_OFFSET + 8 * (self.ranges as usize + self.widest_row as usize)
    }

    pub(crate) fn of(image: &[u8]) -> Option<Self> {
        let header: Self = bytemuck::pod_read_unaligned(image.get(..Self::RANGES_OFFSET)?);
        (header.magic == MAGIC && image.len() == header.majors_offset() + 4 * header.majors as usize).then_some(header)
    }
}

pub(crate) fn encode(table: &Table, audit: bool, reporters: u32) -> (Header, Vec<u8>) {
    let header = Header {
        magic: MAGIC,
        majors: table.majors().len() as u32,
        ranges: table.ranges().len() as u32,
        widest_row: table.majors().iter().map(|(_, row)| row.len).max().unwrap_or(1),
        audit: audit.into(),
        reporters,
        reserved: 0,
    };
    let mut image = Vec::with_capacity(header.majors_offset() + 4 * table.majors().len());
    image.extend_from_slice(bytemuck::bytes_of(&header));
    let mut row = 0;
    for (index, &(minor, requests)) in table.ranges().iter().enumerate() {
        row = if minor == 0 { index as u64 } else { row };
        image.extend((row << ROW_SHIFT | u64::from(minor) << MINOR_SHIFT | u64::from(requests.0)).to_ne_bytes());
    }
    (0..header.widest_row).for_each(|_| image.extend(PADDING.to_ne_bytes()));
    table.majors().iter().for_each(|(key, row)| image.extend((key << KEY_SHIFT | row.start).to_ne_bytes()));
    (header, image)
}

/// The table in an image, if it is exactly what [`encode`] makes.
pub(crate) fn decode(image: &[u8]) -> Option<(Header, Table)> {
    let header = Header::of(image)?;
    let ranges = &image[Header::RANGES_OFFSET..].as_chunks().0[..header.ranges as usize];
    let majors: Vec<_> = image[header.majors_offset()..].as_chunks().0.iter().map(|&e| u32::from_ne_bytes(e)).collect();
    if majors.first()? >> KEY_SHIFT != 0 || !majors.is_sorted_by(|a, b| a >> KEY_SHIFT < b >> KEY_SHIFT) {
        return None;
    }
    let mut builder = TableBuilder::new();
    let mut rows = rustc_hash::FxHashMap::default();
    for major in majors {
        let start = u64::from(major % (1 << KEY_SHIFT));
        if let std::collections::hash_map::Entry::Vacant(unseen) = rows.entry(start) {
            let entries = ranges.get(start as usize..)?.iter().map(|&entry| u64::from_ne_bytes(entry));
            let row = entries.take_while(|entry| entry >> ROW_SHIFT == start);
            let mut row = row.map(|entry| ((entry >> MINOR_SHIFT) as u32 % MINORS, Requests(entry as u8))).peekable();
            row.peek().filter(|first| first.0 == 0)?;
            unseen.insert(builder.add_row(row).ok()?);
        }
        builder.place(major >> KEY_SHIFT, rows[&start]);
    }
    let table = builder.finish();
    (encode(&table, header.audit == 1, header.reporters).1 == image).then_some((header, table))
}

#[cfg(test)]
mod tests {
    use cgdev_state::{Access, Rule, RuleSet, Selector, Verdict};

    use super::*;

    #[test]
    fn an_image_reads_back_and_no_changed_byte_goes_unseen() {
        let selectors = [(None, Some(3)), (Some(4095), Some(MINORS - 1)), (Some(7), None)];
        let rules = selectors.map(|(major, minor)| Selector::new(None, major, minor).unwrap());
        let mut set = RuleSet::default();
        set.set_base(Verdict::Allow, rules.map(|selector| Rule::new(Verdict::Deny, selector, Access::WRITE)).into());
        let table = set.table().unwrap();
        let (_, image) = encode(&table, true, 9);
        assert_eq!(decode(&image).unwrap().1, table);
        for index in 0..image.len() {
            let mut changed = image.clone();
            changed[index] ^= 0x10;
            assert!(decode(&changed).is_none_or(|(header, read)| read != table || header.reporters != 9), "{index}");
            assert!(decode(&image[..index]).is_none());
        }
    }
}
