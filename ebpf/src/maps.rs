//! Makes and opens maps.

use std::path::Path;

use aya::maps::MapData;
use aya_obj::generated::bpf_map_type;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use crate::KernelError;

pub(crate) fn open_map(path: &Path) -> Result<Option<MapData>, KernelError> {
    crate::pins::open(path)?.map(MapData::from_fd).transpose().map_err(KernelError::pin("open", path))
}

/// Creates a map whose keys and values have the given `sizes`.
pub(crate) fn create_map(
    name: &str,
    kind: bpf_map_type,
    sizes: (usize, usize),
    entries: u32,
    flags: u32,
) -> Result<MapData, KernelError> {
    let definition = || aya_obj::Map::new_from_params(kind as u32, sizes.0 as u32, sizes.1 as u32, entries, flags);
    with_locked_memory(|| MapData::create(definition(), name, None).map_err(crate::error::Cause::into_io))
        .map_err(KernelError::call("create a map"))
}

/// Kernels before 5.11 charge BPF objects to `RLIMIT_MEMLOCK`, and say `EPERM` when it is spent.
pub(crate) fn with_locked_memory<T>(create: impl Fn() -> std::io::Result<T>) -> std::io::Result<T> {
    create().or_else(|error| {
        let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK) else { return Err(error) };
        if error.raw_os_error() != Some(libc::EPERM)
            || setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY).is_err()
        {
            return Err(error);
        }
        let created = create();
        // The limit is the embedding program's, and its children's.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard);
        created
    })
}
