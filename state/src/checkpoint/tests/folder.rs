//! The state folder and its lock.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::*;

#[test]
fn the_folder_is_made_private_and_refused_if_others_can_write_to_it() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("a/state");
    assert!(Lock::acquire(&folder, Duration::ZERO).unwrap().is_none());
    Lock::prepare(&folder).unwrap();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    for (mode, is_exposed) in [(0o755, false), (0o720, true), (0o702, true)] {
        fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
        for checked in [Lock::prepare(&folder), Lock::check_private(&folder)] {
            assert_eq!(matches!(checked, Err(StoreError::Exposed { .. })), is_exposed, "{mode:o}");
        }
    }
}

#[test]
fn the_folder_may_be_roots_but_not_another_users() {
    Lock::check_private(Path::new("/proc")).unwrap();
    let folder = TempDir::new().unwrap();
    // Only root can give it away.
    let is_given_away = std::os::unix::fs::chown(&folder, Some(1), None).is_ok();
    assert_eq!(matches!(Lock::check_private(folder.path()), Err(StoreError::Exposed { .. })), is_given_away);
}

#[test]
fn a_lock_that_cannot_be_opened_is_not_taken_for_a_missing_folder() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(Lock::acquire(file.path(), Duration::ZERO), Err(StoreError::Io { .. })));
}

#[test]
fn a_waiter_gets_the_lock_once_it_is_free() {
    let folder = TempDir::new().unwrap();
    let held = Lock::acquire(folder.path(), Duration::ZERO).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| Lock::acquire(folder.path(), Duration::from_secs(60)));
        assert!(Lock::acquire(folder.path(), Duration::from_millis(20)).is_err());
        drop(held);
        assert!(waiter.join().unwrap().unwrap().is_some());
    });
}
