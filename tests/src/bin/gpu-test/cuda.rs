//! A small CUDA program. It loads the driver's library when it runs, so building it needs no toolkit.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use anyhow::{Result, ensure};

/// What the kernel computes on the GPU: twice its argument, which is [`QUESTION`].
pub const ANSWER: u32 = 2 * QUESTION;
const QUESTION: u32 = 21;

const KERNEL: &CStr = c"
.version 6.3
.target sm_75
.address_size 64
.visible .entry twice(.param .u64 result, .param .u32 value) {
    .reg .b64 %place;
    .reg .b32 %value;
    ld.param.u64 %place, [result];
    ld.param.u32 %value, [value];
    add.u32 %value, %value, %value;
    st.u32 [%place], %value;
    ret;
}";

const NO_DEVICE: c_int = 100;

type Handle = *mut c_void;

/// Calls a function of the library, which takes arguments of these types, and gives its status.
macro_rules! status {
    ($library:expr, $name:literal $(, $value:expr => $type:ty)*) => {{
        // SAFETY: the handle is from `dlopen`, and the name is a C string.
        let function = unsafe { libc::dlsym($library, $name.as_ptr()) };
        ensure!(!function.is_null(), "libcuda has no {:?}", $name);
        // SAFETY: each use gives the types that `cuda.h` declares, and pointers to live values of the sizes it needs.
        unsafe { std::mem::transmute::<Handle, unsafe extern "C" fn($($type),*) -> c_int>(function)($($value),*) }
    }};
}

/// As [`status!`], and fails unless the call succeeds.
macro_rules! call {
    ($library:expr, $name:literal $($arguments:tt)*) => {
        let status = status!($library, $name $($arguments)*);
        ensure!(status == 0, "{:?} failed with CUDA error {status}", $name);
    };
}

/// What CUDA makes of this process.
#[derive(Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Seen {
    /// How many devices it lists.
    pub devices: i32,
    /// The first one's UUID, as bare hexadecimal digits.
    pub uuid: Option<String>,
    /// What the kernel computed there.
    pub answer: Option<u32>,
}

/// Counts the devices, and runs a kernel on the first.
pub fn run() -> Result<Seen> {
    // SAFETY: the name is a C string, and this is the driver's own library.
    let cuda = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
    ensure!(!cuda.is_null(), "cannot load libcuda.so.1");
    match status!(cuda, c"cuInit", 0 => u32) {
        NO_DEVICE => return Ok(Seen::default()),
        status => ensure!(status == 0, "cuInit failed with CUDA error {status}"),
    }
    let (mut devices, mut device, mut uuid) = (0, 0, [0u8; 16]);
    call!(cuda, c"cuDeviceGetCount", &raw mut devices => *mut c_int);
    call!(cuda, c"cuDeviceGet", &raw mut device => *mut c_int, 0 => c_int);
    call!(cuda, c"cuDeviceGetUuid_v2", &raw mut uuid => *mut [u8; 16], device => c_int);

    let [mut context, mut module, mut function]: [Handle; 3] = [null_mut(); 3];
    call!(cuda, c"cuDevicePrimaryCtxRetain", &raw mut context => *mut Handle, device => c_int);
    call!(cuda, c"cuCtxSetCurrent", context => Handle);
    call!(cuda, c"cuModuleLoadData", &raw mut module => *mut Handle, KERNEL.as_ptr() => *const _);
    call!(cuda, c"cuModuleGetFunction", &raw mut function => *mut Handle, module => Handle, c"twice".as_ptr() => *const _);

    let (mut memory, mut question, mut answer) = (0u64, QUESTION, 0u32);
    call!(cuda, c"cuMemAlloc_v2", &raw mut memory => *mut u64, size_of::<u32>() => usize);
    let mut arguments: [Handle; 2] = [(&raw mut memory).cast(), (&raw mut question).cast()];
    // One block of one thread, with no shared memory, on the default stream.
    call!(
        cuda, c"cuLaunchKernel", function => Handle, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32,
        0 => u32, null_mut() => Handle, arguments.as_mut_ptr() => *mut Handle, null_mut() => *mut Handle
    );
    call!(cuda, c"cuMemcpyDtoH_v2", &raw mut answer => *mut u32, memory => u64, size_of::<u32>() => usize);
    Ok(Seen { devices, uuid: Some(format!("{:032x}", u128::from_be_bytes(uuid))), answer: Some(answer) })
}
