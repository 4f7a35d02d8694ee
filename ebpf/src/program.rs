//! A loaded filter, ours or another tool's, and what it allows.

use std::ffi::CStr;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aya::maps::MapData;
use aya_obj::generated::{BPF_F_RDONLY_PROG, bpf_map_type};
use cgdev_state::Table;

use crate::foreign::evaluate;
use crate::image::{self, Header};
use crate::maps::{create_map, with_locked_memory};
use crate::{KernelError, compile, sys};

const NAME: &CStr = c"cgdev";

/// A program in the kernel, which stays loaded while this or any link holds it.
#[derive(Debug)]
pub struct Program {
    fd: OwnedFd,
    id: u32,
}

/// What a program allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// cgdev made it, from this table.
    Own {
        /// The frozen table.
        table: Table,
        /// Whether it only reports what the table refuses.
        audit: bool,
        /// The id of the map of reporters that it calls.
        reporters: u32,
    },
    /// Another tool made it, and this is exactly what it does.
    Foreign(Table),
    /// It cannot be read exactly, for this reason.
    Unknown(String),
}

impl Program {
    pub(crate) fn load(header: &Header, image: &[u8], reporters: BorrowedFd<'_>) -> Result<Self, KernelError> {
        let table =
            create_map("cgdev_table", bpf_map_type::BPF_MAP_TYPE_ARRAY, (4, image.len()), 1, BPF_F_RDONLY_PROG)?;
        sys::fill_and_freeze(&table, image).map_err(KernelError::call("freeze a table"))?;
        let code = compile::compile(header, table.fd().as_fd(), reporters);
        let fd = with_locked_memory(|| sys::load_program(NAME, &code, &mut [])).map_err(|source| {
            // The log costs time, so it is asked for only once it is needed.
            let mut log = vec![0; 1 << 16];
            drop(sys::load_program(NAME, &code, &mut log));
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
            match source.raw_os_error() {
                Some(libc::EACCES | libc::EINVAL) if !log.is_empty() => KernelError::Verifier { source, log },
                _ => KernelError::Call { action: "load a filter", source },
            }
        })?;
        let id = sys::program_info(fd.as_fd()).map_err(KernelError::call("describe a filter"))?.id;
        Ok(Self { fd, id })
    }

    /// The program with this id, unless it has been unloaded.
    pub fn by_id(id: u32) -> Result<Option<Self>, KernelError> {
        match sys::program_by_id(id) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            fd => Ok(Some(Self { fd: fd.map_err(KernelError::call("open a filter"))?, id })),
        }
    }

    /// Its id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Its name, and what it allows.
    pub fn read(&self) -> Result<(String, Reading), KernelError> {
        let info = self.info()?;
        let reading = match own_image(&info)?.as_deref().and_then(image::decode) {
            Some((header, table)) => Reading::Own { table, audit: header.audit == 1, reporters: header.reporters },
            None => match sys::translated(self.as_fd(), info.translated_len).map(|code| evaluate(&code)) {
                Ok(Ok(table)) => Reading::Foreign(table),
                Ok(Err(why)) => Reading::Unknown(why.to_string()),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    Reading::Unknown(format!("the kernel does not show its instructions: {error}"))
                }
                // A reading is remembered, and this failure may pass.
                Err(error) => return Err(KernelError::call("read a filter")(error)),
            },
        };
        Ok((info.name, reading))
    }

    pub(crate) fn loaded_at(&self) -> Result<u64, KernelError> {
        self.info().map(|info| info.loaded_at)
    }

    /// The bytes of its table, if cgdev made it.
    pub(crate) fn image(&self) -> Result<Option<Vec<u8>>, KernelError> {
        own_image(&self.info()?)
    }

    fn info(&self) -> Result<sys::ProgramInfo, KernelError> {
        sys::program_info(self.as_fd()).map_err(KernelError::call("describe a filter"))
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn own_image(info: &sys::ProgramInfo) -> Result<Option<Vec<u8>>, KernelError> {
    let Some(id) = info.first_map.filter(|_| info.name.as_bytes() == NAME.to_bytes()) else { return Ok(None) };
    let map = MapData::from_id(id).map_err(KernelError::call("open a table"))?;
    match sys::read_element(&map) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
        image => image.map(Some).map_err(KernelError::call("read a table")),
    }
}
