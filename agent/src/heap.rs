//! Keeps glibc's heap close to what is in use. Other C libraries need no such help.

/// Call before any thread starts. File work runs on short-lived threads, and each would otherwise
/// leave an arena of its own behind.
pub(crate) fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "glibc's tuning has no safe wrapper")]
    // SAFETY: it takes two integers, and no other thread is allocating yet.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Gives free pages back to the kernel. glibc does so by itself only at the top of the heap.
pub(crate) fn trim() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "glibc's tuning has no safe wrapper")]
    // SAFETY: it is thread-safe, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
