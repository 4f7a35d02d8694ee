//! A history, then what disks and people do to files.
//!
//! An input is the number of steps, the steps, and six bytes for each injury.

use std::fs;
use std::path::Path;

use super::history::{self, BATCH, COMPACT, PUT, REMOVE};
use super::{Contents, FILES, check_it_goes_on, open};

const MAX_STEPS: u8 = 16;
const MAX_INJURIES: usize = 8;
const KINDS: u8 = 7;

pub fn seeds() -> Vec<Vec<u8>> {
    let history = [6, PUT | 0x14, BATCH | 0x20, COMPACT, REMOVE | 0x04, PUT | 0xf8, PUT | 0x3c];
    (0..2 * KINDS).map(|kind| [&history[..], &[kind, 100, 0, 20, 0, 1]].concat()).collect()
}

pub fn check(dir: &Path, input: &[u8]) {
    let Some((count, rest)) = input.split_first() else { return };
    let Some((steps, injuries)) = rest.split_at_checked((count % MAX_STEPS).into()) else { return };
    let history = history::write(dir, steps);

    let paths = FILES.map(|name| dir.join(name));
    let written = paths.each_ref().map(|path| fs::read(path).ok());
    let mut files = written.clone();
    injuries.as_chunks().0.iter().take(MAX_INJURIES).for_each(|injury| injure(&mut files, injury));
    for ((path, file), written) in paths.iter().zip(&files).zip(&written) {
        if file != written {
            file.as_ref().map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
        }
    }

    let store = open(dir);
    let read = Contents::of(&store);
    if store.damage().is_empty() {
        assert_eq!(read, history[store.sequence() as usize], "a store that seems sound is a moment of its history");
        // Only the pins can show that whole records were cut off the end. Any other change must show in the files.
        let is_cut = written[1].as_ref().unwrap().starts_with(files[1].as_deref().unwrap_or_default());
        assert!(store.tail().is_some() || is_cut || store.sequence() as usize == history.len() - 1);
    } else {
        // With no sound header, a stray copy of one may leave an entry that does not decode, which a repair drops.
        for (key, entry) in read.entries.iter().filter(|(_, entry)| entry.is_some() || store.id().is_some()) {
            assert!(history.iter().any(|past| past.entries.get(key) == Some(entry)), "{entry:?} was never written");
        }
        assert!(history.iter().any(|past| past.host == read.host), "{:?} was never written", read.host);
    }
    check_it_goes_on(dir, store);
}

/// Offsets count from the end, where the records are that a crash tears.
fn injure(files: &mut [Option<Vec<u8>>; 2], &[kind, at_0, at_1, length_0, length_1, value]: &[u8; 6]) {
    let which = usize::from(kind & 1);
    let Some(file) = &mut files[which] else { return };
    let start = file.len() - usize::from(u16::from_le_bytes([at_0, at_1])) % (file.len() + 1);
    let length = usize::from(u16::from_le_bytes([length_0, length_1])) % 2048;
    let span = start..file.len().min(start + length);
    match kind / 2 % KINDS {
        0 => file[span].iter_mut().for_each(|byte| *byte ^= value),
        1 => file[span].fill(value),
        2 => file.truncate(start),
        3 => drop(file.drain(span)),
        4 => file.extend_from_within(span),
        5 => file.resize(file.len() + length, value),
        _ => files[which] = None,
    }
}
