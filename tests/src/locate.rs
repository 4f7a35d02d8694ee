//! Where the programs and the samples are.

use std::env;
use std::path::{Path, PathBuf};

/// A binary of this workspace: in `$CGDEV_TEST_BIN_DIR`, or else where cargo put it.
#[track_caller]
pub fn binary(name: &str) -> PathBuf {
    let folder = env::var_os("CGDEV_TEST_BIN_DIR").map(PathBuf::from).unwrap_or_else(|| {
        let mut folder = env::current_exe().unwrap().with_file_name("");
        if folder.ends_with("deps") {
            folder.pop();
        }
        folder
    });
    let path = folder.join(name);
    assert!(path.is_file(), "{} is not built; `cargo xtask test` builds all that the tests run", path.display());
    path
}

/// One of the library's examples.
#[track_caller]
pub fn example(name: &str) -> PathBuf {
    binary(&format!("examples/{name}"))
}

/// Whether a program is on the `PATH`.
pub fn has_program(name: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(name).is_file())
}

/// A file captured from another tool. The samples are not a part of the repository, so even CI may lack them.
pub fn sample(name: &str) -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/samples");
    if !folder.is_dir() {
        crate::skip::announce(&format!("the sample {name}"));
        return None;
    }
    Some(folder.join(name))
}
