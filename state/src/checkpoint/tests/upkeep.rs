//! Catching up, compacting and syncing.

use std::os::unix::fs::{FileExt, MetadataExt};

use super::*;

#[test]
fn a_record_says_whether_it_changes_anything() {
    let (mut with_entry, mut with_host) = (Record::default(), Record::default());
    with_entry.put(key(1), None);
    with_host.put_host(HostState::default());
    assert_eq!([Record::default(), with_entry, with_host].map(|record| record.is_empty()), [true, false, false]);
}

#[test]
fn keys_and_paths_are_read_without_the_rules() {
    let (dir, mut store) = filled();
    let lasting = entry(5).lasting();
    put(&mut store, 5, Some(&lasting));
    assert_eq!((store.dir.as_path(), store.id()), (dir.path(), Some(open(&dir).create().unwrap())));
    assert_eq!(store.keys(), [1, 2, 3, 4, 5].map(key));
    assert_eq!([1, 6].map(|id| store.contains(&key(id))), [true, false]);
    assert_eq!([1, 6].map(|id| store.path(&key(id))), [Some(entry(1).path), None]);
    assert_eq!([1, 5].map(|id| store.persistent_key(&key(id))), [None, lasting.persistent_key()]);
}

#[test]
fn a_refresh_reads_only_what_was_appended() {
    let (dir, mut writer) = filled();
    let mut reader = open(&dir);
    // Whoever read this byte again would find damage.
    fs::File::options().write(true).open(dir.path().join(JOURNAL)).unwrap().write_all_at(b"x", 0).unwrap();
    put(&mut writer, 5, Some(&entry(5)));
    for store in [&mut reader, &mut writer] {
        for _ in 0..2 {
            store.refresh().unwrap();
            assert_eq!((ids(store), store.damage()), (vec![1, 2, 3, 4, 5], &[][..]));
        }
    }
    reader.reload().unwrap();
    assert_eq!(reader.damage(), [Damage::Unreadable { file: JOURNAL, offset: 0 }]);
}

#[test]
fn a_reader_notices_a_journal_that_was_cut_or_replaced() {
    let (dir, mut writer) = filled();
    let appended = put(&mut writer, 5, Some(&entry(5)));
    let mut reader = open(&dir);
    writer.roll_back(appended).unwrap();
    reader.refresh().unwrap();
    assert_eq!(ids(&reader), [1, 2, 3, 4]);

    let (other, mut longer) = filled();
    put(&mut longer, 5, Some(&entry(5)));
    fs::rename(other.path().join(JOURNAL), dir.path().join(JOURNAL)).unwrap();
    reader.refresh().unwrap();
    assert_eq!(reader.damage(), [Damage::Mismatched]);
}

#[test]
fn a_reader_notices_a_record_that_was_replaced_by_a_longer_one() {
    let (dir, mut writer) = filled();
    let appended = put(&mut writer, 1, None);
    let mut reader = open(&dir);
    writer.roll_back(appended).unwrap();
    put(&mut writer, 5, Some(&entry(5)));
    reader.refresh().unwrap();
    assert_eq!((ids(&reader), reader.tail()), (vec![1, 2, 3, 4, 5], None));
}

#[test]
fn a_writer_notices_that_its_own_record_was_cut_off() {
    let (dir, mut writer) = filled();
    let appended = put(&mut writer, 5, Some(&entry(5)));
    open(&dir).roll_back(appended).unwrap();
    writer.refresh().unwrap();
    assert_eq!(ids(&writer), [1, 2, 3, 4]);
}

#[test]
fn a_renewed_journal_is_another_file_with_the_same_records_and_takes_more() {
    let (dir, mut store) = filled();
    let path = dir.path().join(JOURNAL);
    let (old, bytes) = (fs::File::open(&path).unwrap(), fs::read(&path).unwrap());
    store.renew().unwrap();
    assert_eq!((old.metadata().unwrap().nlink(), fs::read(&path).unwrap()), (0, bytes));
    put(&mut store, 5, Some(&entry(5)));
    assert_eq!(ids(&open(&dir)), [1, 2, 3, 4, 5]);
}

#[test]
fn records_that_the_snapshot_has_are_not_taken_for_the_last_change() {
    let (dir, mut store) = filled();
    let journal = fs::read(dir.path().join(JOURNAL)).unwrap();
    store.compact().unwrap();
    fs::write(dir.path().join(JOURNAL), journal).unwrap();
    assert_eq!(open(&dir).touched_since(3), None);
}

#[test]
fn an_old_snapshot_is_a_gap_before_the_journals_first_record() {
    let (dir, mut store) = filled();
    let snapshot = fs::read(dir.path().join(SNAPSHOT)).unwrap();
    store.compact().unwrap();
    fs::write(dir.path().join(SNAPSHOT), snapshot).unwrap();
    assert_eq!(open(&dir).damage(), [Damage::Gap { after: 2, found: 5 }]);
}

#[test]
fn a_header_whose_number_leaves_no_room_to_count_on_is_damage() {
    for (sequence, is_sound) in [(u64::MAX / 2 - 1, true), (u64::MAX / 2, false)] {
        let (dir, mut bytes) = (TempDir::new().unwrap(), Vec::new());
        let header = FileHeader { format_version: FORMAT_VERSION, store_id: vec![7; 16], sequence, frames: 0 };
        assert!(frame::append(&mut bytes, &header).is_ok());
        [SNAPSHOT, JOURNAL].iter().for_each(|name| fs::write(dir.path().join(name), &bytes).unwrap());
        assert_eq!(open(&dir).damage().is_empty(), is_sound);
    }
}

#[test]
fn a_stray_copy_of_the_header_is_no_record_even_if_the_stores_id_reads_as_an_entry() {
    // An unknown field of 13 bytes, which any message may have.
    let store_id = [&[0xfa, 0x7f, 13][..], &[0; 13]].concat();
    let (dir, mut bytes) = (TempDir::new().unwrap(), Vec::new());
    assert!(frame::append(&mut bytes, &FileHeader { format_version: 1, store_id, ..Default::default() }).is_ok());
    fs::write(dir.path().join(SNAPSHOT), &bytes).unwrap();
    fs::write(dir.path().join(JOURNAL), bytes.repeat(2)).unwrap();
    let store = open(&dir);
    assert_eq!(store.keys(), []);
    assert_eq!(store.damage(), [Damage::Unreadable { file: JOURNAL, offset: bytes.len() as u64 }]);
}

#[test]
fn a_file_that_cannot_be_read_is_not_taken_for_a_missing_one() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join(SNAPSHOT)).unwrap();
    fs::write(dir.path().join(SNAPSHOT).join("file"), "").unwrap();
    assert!(matches!(CheckpointFiles::new(dir.path()).refresh(), Err(StoreError::Io { .. })));
}

/// An entry of about `kib` KiB.
fn bulky(kib: usize) -> Entry {
    Entry::new(CgroupPath::new("/".repeat(kib << 10)))
}

#[test]
fn compaction_waits_until_the_waste_is_two_mib_and_more_than_is_live() {
    for (kept_kib, expected) in [(0, 7), (4096, 15)] {
        let (dir, mut store) = filled();
        put(&mut store, 1, Some(&bulky(kept_kib)));
        put(&mut store, 2, Some(&bulky(300)));
        store.compact().unwrap();
        let appends = (1..20).find(|_| {
            put(&mut store, 2, Some(&bulky(300)));
            store.wants_compaction()
        });
        assert_eq!((appends, open(&dir).wants_compaction()), (Some(expected), true), "beside {kept_kib} KiB");
    }
}

#[test]
fn a_store_of_many_entries_takes_two_records_for_each_before_it_is_compacted() {
    let (dir, mut store) = filled();
    let mut record = Record::default();
    (5..=300).for_each(|id| record.put(key(id), Some(&entry(1))));
    store.append(record).unwrap();
    store.compact().unwrap();
    let appends = (1..1000).find(|_| {
        put(&mut store, 301, None);
        store.wants_compaction()
    });
    assert_eq!((appends, open(&dir).wants_compaction()), (Some(601), true));
}

#[test]
fn a_sync_that_cannot_reach_the_directory_fails() {
    let (dir, store) = filled();
    store.rewrite().unwrap();
    assert_eq!(ids(&open(&dir)), [1, 2, 3, 4]);
    dir.close().unwrap();
    assert!(store.sync().is_err() && store.rewrite().is_err());
}

#[test]
fn only_the_first_record_of_a_journal_needs_its_directory_synced() {
    for is_first in [true, false] {
        let (dir, mut store) = filled();
        if is_first {
            store.compact().unwrap();
        }
        dir.close().unwrap();
        assert_eq!(store.append(Record::default()).is_err(), is_first);
    }
}
