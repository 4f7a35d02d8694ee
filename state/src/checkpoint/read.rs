//! Reads the two files, keeping all that is sound and noting all that is not.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bytes::Bytes;
use cgdev_proto::v1::FileHeader;
use prost::Message;
use uuid::Uuid;

use super::codec::{RawRecord, RawSnapshot, decode_key};
use super::frame::{self, Piece};
use super::{CheckpointFiles, Damage, FORMAT_VERSION, JOURNAL, Journal, SNAPSHOT, StoreError};
use crate::Malformed;

/// Tells whether a file has changed since it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    inode: u64,
    pub(super) size: u64,
    modified: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        Self { inode: metadata.ino(), size: metadata.size(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

fn if_present<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, StoreError> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(StoreError::io("read", path)),
    }
}

fn stamp(path: &Path) -> Result<Option<Stamp>, StoreError> {
    if_present(path.metadata().map(Stamp::from), path)
}

fn read_from(file: &File, offset: u64) -> io::Result<(Stamp, Bytes)> {
    let stamp = Stamp::from(file.metadata()?);
    let mut bytes = Vec::new();
    let length = stamp.size.saturating_sub(offset) as usize;
    bytes.try_reserve_exact(length)?;
    bytes.resize(length, 0);
    file.read_exact_at(&mut bytes, offset)?;
    Ok((stamp, bytes.into()))
}

impl CheckpointFiles {
    /// Catches up with what other processes have written. Two `stat` calls tell that there is nothing.
    pub fn refresh(&mut self) -> Result<(), StoreError> {
        let path = self.dir.join(JOURNAL);
        let (snapshot, now) = (stamp(&self.dir.join(SNAPSHOT))?, stamp(&path)?);
        let (Some(journal), Some(now), true) = (&self.journal, now, snapshot == self.snapshot) else {
            return self.reload();
        };
        if now == journal.stamp {
            return Ok(());
        }
        if now.inode != journal.stamp.inode || now.size <= journal.stamp.size || journal.tail.is_some() {
            return self.reload();
        }
        let (stamp, bytes) = read_from(&journal.file, journal.end).map_err(StoreError::io("read", &path))?;
        if let Some(mut journal) = self.journal.take() {
            journal.stamp = stamp;
            self.replay(&mut journal, &bytes, 0);
            self.journal = Some(journal);
        }
        if self.damage.is_empty() && self.tail().is_none() { Ok(()) } else { self.reload() }
    }

    /// Reads both files anew.
    pub fn reload(&mut self) -> Result<(), StoreError> {
        // After a failure nothing half read is left to be taken for the store.
        *self = Self::new(&self.dir);
        self.reread()
    }

    /// Reads both files anew. A failure keeps what was known, on which the holder of the lock may go on relying.
    pub(super) fn reread(&mut self) -> Result<(), StoreError> {
        self.journal = None;
        let mut store = Self::new(&self.dir);
        store.load_snapshot()?;
        store.load_journal()?;
        store.accept_holes();
        *self = store;
        Ok(())
    }

    fn load_snapshot(&mut self) -> Result<(), StoreError> {
        let path = self.dir.join(SNAPSHOT);
        let read = File::open(&path).and_then(|file| read_from(&file, 0));
        let Some((stamp, bytes)) = if_present(read, &path)? else { return Ok(()) };
        self.snapshot = Some(stamp);
        let header = self.header(SNAPSHOT, &bytes)?;
        let mut found = 0;
        for (offset, piece) in frame::split(&bytes).skip(1) {
            match piece {
                Piece::Frame(part) if self.load_part(part.clone()).is_ok() => found += 1,
                _ => self.damage.push(Damage::Unreadable { file: SNAPSHOT, offset: offset as u64 }),
            }
        }
        if let Some(header) = header {
            self.sequence = header.sequence;
            if found != header.frames {
                self.damage.push(Damage::Incomplete { found, expected: header.frames });
            }
        }
        Ok(())
    }

    fn load_part(&mut self, part: Bytes) -> Result<(), Malformed> {
        let part = RawSnapshot::decode(part)?;
        for entry in part.entries {
            self.replace(decode_key(&entry)?, Some(entry));
        }
        if let Some(host) = part.host {
            self.host = host.try_into()?;
        }
        Ok(())
    }

    fn load_journal(&mut self) -> Result<(), StoreError> {
        let path = self.dir.join(JOURNAL);
        let opened = File::open(&path);
        let Some((file, (stamp, bytes))) =
            if_present(opened.and_then(|file| read_from(&file, 0).map(|read| (file, read))), &path)?
        else {
            self.damage.extend(self.snapshot.map(|_| Damage::Missing(JOURNAL)));
            return Ok(());
        };
        let header = self.header(JOURNAL, &bytes)?;
        self.journal_version = header.as_ref().map_or(1, |header| header.format_version);
        let base = header.map_or(self.sequence, |header| header.sequence);
        if base > self.sequence {
            self.damage.push(match self.snapshot {
                Some(_) => Damage::Gap { after: self.sequence, found: base + 1 },
                None => Damage::Missing(SNAPSHOT),
            });
        }
        let mut journal = Journal { file, writable: false, stamp, end: 0, sequence: base, records: 0, tail: None };
        self.replay(&mut journal, &bytes, 1);
        // A compaction that was cut short leaves a journal that ends where the snapshot does, never one before.
        if journal.sequence < self.sequence {
            self.damage.push(Damage::Gap { after: journal.sequence, found: self.sequence });
        }
        self.journal = Some(journal);
        Ok(())
    }

    /// Applies the records in `bytes`, which start at the journal's known end, after the first `skipped` pieces.
    fn replay(&mut self, journal: &mut Journal, bytes: &Bytes, skipped: usize) {
        let start = journal.end;
        journal.end += bytes.len() as u64;
        for (offset, piece) in frame::split(bytes).skip(skipped) {
            let offset = start + offset as u64;
            match piece {
                Piece::Frame(record) if self.apply(journal, record.clone()).is_ok() => journal.records += 1,
                Piece::Tail(tail) => (journal.end, journal.tail) = (offset, Some(tail)),
                _ => self.damage.push(Damage::Unreadable { file: JOURNAL, offset }),
            }
        }
    }

    fn apply(&mut self, journal: &mut Journal, record: Bytes) -> Result<(), Malformed> {
        let record = RawRecord::decode(record)?;
        // A stray copy of the header decodes too, with the store's id as its entry.
        if self.id.is_some_and(|id| record.written.first().is_some_and(|entry| entry[..] == *id.as_bytes())) {
            return Err(Malformed::Missing("entry"));
        }
        if record.sequence.checked_sub(1) != Some(journal.sequence) {
            self.damage.push(Damage::Gap { after: journal.sequence, found: record.sequence });
        }
        journal.sequence = record.sequence;
        self.summaries.extend(record.summary);
        // Each record holds whole entries, so those after a gap are still the best that is known.
        if record.sequence > self.sequence {
            let mut touched = self.last_touched.take().unwrap_or_default();
            touched.clear();
            let removed = record.removed.into_iter().map(|entry| (entry, false));
            for (entry, written) in removed.chain(record.written.into_iter().map(|entry| (entry, true))) {
                let key = decode_key(&entry)?;
                touched.push(key.clone());
                self.replace(key, written.then_some(entry));
            }
            if let Some(host) = record.host {
                self.host = host.try_into()?;
            }
            (self.sequence, self.last_touched) = (record.sequence, Some(touched));
        }
        Ok(())
    }

    /// The file's header, if it is sound and of this store.
    fn header(&mut self, file: &'static str, bytes: &Bytes) -> Result<Option<FileHeader>, StoreError> {
        let header = match frame::split(bytes).next() {
            Some((_, Piece::Frame(header))) => FileHeader::decode(header).ok(),
            _ => None,
        };
        if let Some(version) = header.as_ref().map(|header| header.format_version).filter(|&v| v > FORMAT_VERSION) {
            return Err(StoreError::NewerFormat { path: self.dir.join(file), version });
        }
        let sound = header.filter(|header| header.sequence < u64::MAX / 2);
        let Some((id, header)) = sound.and_then(|header| Some((Uuid::from_slice(&header.store_id).ok()?, header)))
        else {
            self.damage.push(Damage::Unreadable { file, offset: 0 });
            return Ok(None);
        };
        self.version = self.version.max(header.format_version);
        if *self.id.get_or_insert(id) != id {
            self.damage.push(Damage::Mismatched);
        }
        Ok(Some(header))
    }
}
