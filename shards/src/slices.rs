//! How long a thread runs before the kernel lets another have its core.

#[derive(Clone, Copy, Debug)]
pub enum Slices {
    Usual = 0,
    /// The least that the kernel allows, in nanoseconds. Such a thread runs as soon as it wakes,
    /// and keeps no other waiting for milliseconds. It gets no larger share of the CPU.
    Short = 100_000,
}

/// For this thread, and those that it starts. Kernels before 6.12 ignore the request.
pub fn ask_for_slices(slices: Slices) {
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: `sched_attr` is plain numbers, and both calls are told its true size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = slices as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
