//! Reports the requests that cgdev's filters refuse.
//!
//! A filter tail-calls one of the two programs here. A tail call does not come back, so their return value is the
//! verdict, and nothing that happens while reporting may bear on it.

#![no_std]
#![no_main]
// The BPF targets have no stable atomic add.
#![feature(core_intrinsics)]
#![expect(internal_features)]

#[path = "../../src/report/abi.rs"]
mod abi;
mod budget;
mod counter;

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_RB_CONS_POS, BPF_RB_PROD_POS};
use aya_ebpf::helpers::{
    bpf_get_current_cgroup_id, bpf_get_current_comm, bpf_get_current_pid_tgid, bpf_ktime_get_boot_ns,
};
use aya_ebpf::macros::{cgroup_device, map};
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use aya_ebpf::programs::DeviceContext;
use aya_log_ebpf::{info, warn};

use crate::abi::{RING_BYTES, Record, Request, Totals};
use crate::budget::Account;
use crate::counter::increment;

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[map]
static TOTALS: PerCpuArray<Totals> = PerCpuArray::with_max_entries(1, 0);

/// Set by the loader where device programs may ask for the pid and comm. The verifier skips the calls otherwise.
#[unsafe(no_mangle)]
static NAMES_PROCESSES: Global<u8> = Global::new(0);

#[cgroup_device]
fn cgdev_deny(context: DeviceContext) -> i32 {
    report(&context, false);
    0
}

#[cgroup_device]
fn cgdev_audit(context: DeviceContext) -> i32 {
    report(&context, true);
    1
}

#[inline(always)]
fn report(context: &DeviceContext, audited: bool) {
    let Some(totals) = TOTALS.get_ptr_mut(0) else { return };
    // SAFETY: the kernel passes a valid context, and the helper takes no arguments.
    let (device, cgroup_id) = unsafe { (&*context.device, bpf_get_current_cgroup_id()) };
    let request = Request {
        cgroup_id,
        access_type: device.access_type,
        major: device.major,
        minor: device.minor,
        audited: audited.into(),
    };
    let submitted = submit(context, &request);
    // SAFETY: a map value stays valid while the program runs.
    unsafe { increment(if submitted { &raw mut (*totals).submitted } else { &raw mut (*totals).dropped }) };
}

/// Puts the request in the ring if its cgroup may still report and there is room.
#[inline(always)]
fn submit(context: &DeviceContext, request: &Request) -> bool {
    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_ktime_get_boot_ns() };
    let Some(account) = Account::open(request.cgroup_id, now) else { return false };
    account.renew(now, EVENTS.query(BPF_RB_CONS_POS.into()));

    let Some(allowance) = account.allowance_for(request) else {
        if account.lose() {
            info!(context, "cgroup {} is over its allowance of events; the rest are only counted", request.cgroup_id);
        }
        return false;
    };
    let (pid_tgid, comm) = match NAMES_PROCESSES.load() {
        0 => (0, [0; 16]),
        _ => (bpf_get_current_pid_tgid(), bpf_get_current_comm().unwrap_or_default()),
    };
    if EVENTS.output::<Record>(Record { request: *request, boot_ns: now, pid_tgid, comm }, 0).is_err() {
        if account.lose() {
            warn!(context, "the event ring is full; events of cgroup {} are only counted", request.cgroup_id);
        }
        return false;
    }
    account.spend(allowance, request, EVENTS.query(BPF_RB_PROD_POS.into()));
    true
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier would refuse this loop, so a program that loads cannot panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
