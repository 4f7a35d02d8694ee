//! What the reporter and its reader agree on. Both compile this file.
//!
//! Pinned maps outlive an upgrade, so a change to a map's layout or size needs a new version in its pin's name.

/// Size of the event ring.
pub const RING_BYTES: u32 = 4 << 20;

/// How many cgroups have a budget at once. The least recently refused makes room.
pub const MAX_CGROUPS: u32 = 16_384;

/// How often a cgroup's allowances are renewed, at most.
pub const WINDOW_NS: u64 = 1_000_000_000;

/// How many different requests a cgroup may report in one window.
pub const FIRSTS_PER_WINDOW: u64 = 1024;

/// How many repeats a cgroup may report in one window. They have their own allowance so that a retry loop hides no
/// request for another device.
pub const REPEATS_PER_WINDOW: u64 = 100;

/// Who asked for what.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "bpf"), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Request {
    pub cgroup_id: u64,
    /// As in `bpf_cgroup_dev_ctx`: the access bits in the high half, the device type in the low.
    pub access_type: u32,
    pub major: u32,
    pub minor: u32,
    /// 1 if the request was let through.
    pub audited: u32,
}

/// One entry of the event ring.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "bpf"), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Record {
    pub request: Request,
    /// `CLOCK_BOOTTIME`.
    pub boot_ns: u64,
    /// The process id in the high half; 0 where the kernel does not tell.
    pub pid_tgid: u64,
    /// Padded with NULs; empty where the kernel does not tell.
    pub comm: [u8; 16],
}

/// One CPU's share of the totals. Every run of the reporter adds 1 to exactly one field.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "bpf"), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Totals {
    pub submitted: u64,
    pub dropped: u64,
}

/// What one cgroup has used of its allowances, and what it has lost.
#[repr(C)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(target_arch = "bpf"), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Budget {
    /// When the current window began, which also names it.
    pub window: u64,
    pub firsts: u64,
    pub repeats: u64,
    /// The ring's producer position after this cgroup's latest record.
    pub ring_position: u64,
    /// The last window in which a loss was logged.
    pub logged_window: u64,
    /// Events lost, in all windows.
    pub dropped: u64,
}
