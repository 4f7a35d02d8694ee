//! The kernel's own record of how far the store has been applied.
//!
//! A store one record ahead of it holds a half-made change. A store behind it, or with another id, is damaged.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use aya::maps::{Array, Map, MapData};
use aya_obj::generated::bpf_map_type;
use bytemuck::{Pod, Zeroable};

use crate::maps::{create_map, open_map};
use crate::{KernelError, Pins};

const NAME: &str = "cgdev_witness";
const LAYOUT_VERSION: u32 = 1;

/// What the witness says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Testimony {
    /// The id of the store that the pins belong to.
    pub store: [u8; 16],
    /// The boot id under which its cgroups are kept.
    pub boot: [u8; 16],
    /// The last record that is in force.
    pub applied: u64,
    /// Whether a sync or an undo has failed since the last recovery.
    pub uncertain: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Value {
    version: u32,
    uncertain: u32,
    applied: u64,
    store: [u8; 16],
    boot: [u8; 16],
}

type Bytes = [u8; size_of::<Value>()];

/// The pinned map that holds a [`Testimony`].
pub struct Witness {
    map: Array<MapData, Bytes>,
    testimony: Testimony,
}

impl Witness {
    /// What it says.
    pub fn testimony(&self) -> Testimony {
        self.testimony
    }

    /// Replaces what it says.
    pub fn record(&mut self, testimony: Testimony) -> Result<(), KernelError> {
        let Testimony { store, boot, applied, uncertain } = testimony;
        let value = Value { version: LAYOUT_VERSION, uncertain: uncertain.into(), applied, store, boot };
        self.map.set(0, bytemuck::cast::<_, Bytes>(value), 0).map_err(KernelError::call("update the witness"))?;
        self.testimony = testimony;
        Ok(())
    }
}

/// Whether the kernel has a witness of this store and boot, wherever that is pinned, and still has after `patience`.
pub fn is_witnessed_after(store: [u8; 16], boot: [u8; 16], patience: Duration) -> bool {
    let read = |id| Array::<_, Bytes>::try_from(Map::Array(MapData::from_id(id).ok()?)).ok()?.get(&0, 0).ok();
    let is_it = |&id: &u32| read(id).map(bytemuck::cast).is_some_and(|it: Value| (it.store, it.boot) == (store, boot));
    // Listed once, since that opens every map, and a program array that is opened while it is being freed may leak.
    let named = aya::maps::loaded_maps().flatten().filter(|map| map.name() == NAME.as_bytes());
    let (witnesses, start) = (named.map(|map| map.id()).filter(is_it).collect::<Vec<_>>(), Instant::now());
    while witnesses.iter().any(is_it) {
        if start.elapsed() > patience {
            return true;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    false
}

impl Pins {
    /// The witness, unless the pins are new or lost.
    pub fn witness(&self) -> Result<Option<Witness>, KernelError> {
        let path = self.maps_folder().join("witness");
        let Some(map) = open_map(&path)? else { return Ok(None) };
        let map: Array<_, Bytes> = Map::Array(map).try_into().map_err(KernelError::pin("open", &path))?;
        let value: Value = bytemuck::cast(map.get(&0, 0).map_err(KernelError::pin("read", &path))?);
        let Value { version, uncertain, applied, store, boot } = value;
        if version > LAYOUT_VERSION {
            return Err(KernelError::NewerLayout { path: self.root().to_owned(), version });
        }
        Ok(Some(Witness { map, testimony: Testimony { store, boot, applied, uncertain: uncertain != 0 } }))
    }

    /// Makes the witness. It is filled before it is pinned, so it is never seen blank.
    pub fn create_witness(&self, testimony: Testimony) -> Result<Witness, KernelError> {
        let map = create_map(NAME, bpf_map_type::BPF_MAP_TYPE_ARRAY, (4, size_of::<Value>()), 1, 0)?;
        let fd = map.fd().as_fd().try_clone_to_owned().map_err(KernelError::call("open the witness"))?;
        let map = Map::Array(map).try_into().map_err(KernelError::call("open the witness"))?;
        let mut witness = Witness { map, testimony };
        witness.record(testimony)?;
        let path = self.maps_folder().join("witness");
        crate::sys::pin(fd.as_fd(), &path).map_err(KernelError::pin("pin", &path)).map(|()| witness)
    }
}
