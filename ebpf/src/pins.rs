//! The folder in bpffs that holds all that cgdev keeps in the kernel.
//!
//! | Pin | Holds |
//! |---|---|
//! | `links/ID` | the link of the cgroup with that id |
//! | `maps/witness` | which store the pins belong to, and its last record in force |
//! | `maps/programs` | the id of the program last loaded for each table, by the table's hash |
//! | `maps/reporters` | the programs that filters call on a refusal |

use std::fs::DirBuilder;
use std::hash::BuildHasher;
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use aya::maps::{HashMap, Map, MapData};
use aya_obj::generated::bpf_map_type;
use cgdev_state::Table;
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use crate::program::create_map;
use crate::{KernelError, Program, image, sys};

/// How many distinct tables are remembered for sharing. The oldest is forgotten first.
const REMEMBERED: u32 = 16_384;

/// A pin folder, which need not exist yet.
#[derive(Clone, Debug)]
pub struct Pins {
    root: PathBuf,
}

impl Pins {
    /// The pins under `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// The folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of the pinned maps.
    pub fn maps_folder(&self) -> PathBuf {
        self.root.join("maps")
    }

    pub(crate) fn links_folder(&self) -> PathBuf {
        self.root.join("links")
    }

    /// Checks that the folder is, or would be made, on a BPF file system.
    pub fn check(&self) -> Result<(), KernelError> {
        let existing = self.root.ancestors().find_map(|folder| Some((folder, statfs(folder).ok()?)));
        let Some((folder, _)) = existing.filter(|(_, found)| found.filesystem_type() == BPF_FS_MAGIC) else {
            return Err(KernelError::NotBpffs(self.root.clone()));
        };
        if self.root.strip_prefix(folder).is_ok_and(|new| new.as_os_str().as_encoded_bytes().contains(&b'.')) {
            return Err(KernelError::pin("create", &self.root)(std::io::Error::other("bpffs takes no dots in names")));
        }
        Ok(())
    }

    /// Makes the folders that are missing, and checks that nobody but root can remove a pin.
    pub fn prepare(&self) -> Result<(), KernelError> {
        for folder in [self.root.clone(), self.maps_folder(), self.links_folder()] {
            let metadata = match folder.metadata() {
                Ok(metadata) => metadata,
                Err(_) => {
                    self.check()?;
                    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
                    made.and_then(|()| folder.metadata()).map_err(KernelError::pin("create", &folder))?
                }
            };
            // The top of a bpffs is sticky and open to all, so someone else may have made these folders first.
            let guarded = metadata.mode() & 0o022 == 0 || (folder == self.root && metadata.mode() & libc::S_ISVTX != 0);
            if metadata.uid() != 0 || !guarded {
                return Err(KernelError::Exposed(folder));
            }
        }
        Ok(())
    }

    /// The id of the pinned map of reporters, if there is one.
    pub fn reporters_id(&self) -> Result<Option<u32>, KernelError> {
        let map = open_map(&self.maps_folder().join("reporters"))?;
        map.map(|map| map.info().map(|info| info.id())).transpose().map_err(KernelError::call("describe a map"))
    }

    /// Opens the maps that loading a program needs, making them first if need be.
    pub fn loader(&self) -> Result<Loader, KernelError> {
        let reporters = self.map("reporters", bpf_map_type::BPF_MAP_TYPE_PROG_ARRAY, (4, 4), 2)?;
        let reporters_id = reporters.info().map_err(KernelError::call("describe a map"))?.id();
        let programs = self.map("programs", bpf_map_type::BPF_MAP_TYPE_LRU_HASH, (8, 4), REMEMBERED)?;
        let programs = Map::LruHashMap(programs).try_into().map_err(KernelError::call("open the programs' map"))?;
        Ok(Loader { reporters, reporters_id, programs })
    }

    fn map(&self, name: &str, kind: bpf_map_type, sizes: (usize, usize), entries: u32) -> Result<MapData, KernelError> {
        let path = self.maps_folder().join(name);
        if let Some(map) = open_map(&path)? {
            return Ok(map);
        }
        let map = create_map(&format!("cgdev_{name}"), kind, sizes, entries, 0)?;
        map.pin(&path).map_err(KernelError::pin("pin", &path)).map(|()| map)
    }
}

pub(crate) fn open(path: &Path) -> Result<Option<OwnedFd>, KernelError> {
    match sys::open_pin(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        fd => fd.map(Some).map_err(KernelError::pin("open", path)),
    }
}

pub(crate) fn open_map(path: &Path) -> Result<Option<MapData>, KernelError> {
    open(path)?.map(MapData::from_fd).transpose().map_err(KernelError::pin("open", path))
}

/// Gives the program for a table: the one that other cgroups already use, or a new one.
pub struct Loader {
    reporters: MapData,
    reporters_id: u32,
    /// It holds ids and no references, so a program goes with its last link and nothing has to be collected.
    programs: HashMap<MapData, u64, u32>,
}

impl Loader {
    /// A program that enforces `table`, or with `audit` only reports what it refuses.
    pub fn program(&mut self, table: &Table, audit: bool) -> Result<Program, KernelError> {
        let (header, image) = image::encode(table, audit, self.reporters_id);
        let hash = rustc_hash::FxBuildHasher.hash_one(&image);
        // The hash only says where to look: a program is shared once its frozen bytes have been compared.
        if let Ok(id) = self.programs.get(&hash, 0)
            && let Some(known) = Program::by_id(id)?
            && known.image()?.is_some_and(|known| known == image)
        {
            return Ok(known);
        }
        let program = Program::load(&header, &image, self.reporters.fd().as_fd())?;
        if let Err(error) = self.programs.insert(hash, program.id(), 0) {
            tracing::debug!("program {} will not be shared: {error}", program.id());
        }
        Ok(program)
    }
}

/// Loads a program and drops it, to learn whether this kernel and this process can.
pub fn probe() -> Result<Program, KernelError> {
    let reporters = create_map("cgdev_reporters", bpf_map_type::BPF_MAP_TYPE_PROG_ARRAY, (4, 4), 2, 0)?;
    let (header, image) = image::encode(&Table::uniform(cgdev_state::Requests::ALL), false, 0);
    Program::load(&header, &image, reporters.fd().as_fd())
}
