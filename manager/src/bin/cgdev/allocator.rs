//! The C library's allocator.

#![allow(unsafe_code)]

/// Has all threads share one heap. glibc reserves 64 MiB of addresses for each further heap, which a limit on the
/// address space counts, and gives back little of what is freed there. Call this before any thread starts.
///
/// The size of each thread's cache has no such call. The unit and the chart's daemon set it in `GLIBC_TUNABLES`.
pub(crate) fn use_one_heap() {
    // SAFETY: `mallopt` takes two numbers, and no other thread is allocating yet.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
