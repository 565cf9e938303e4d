//! What this process holds.

use std::alloc::System;

use stats_alloc::StatsAlloc;

/// The resources that a leak would show in.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The tasks of the current runtime.
    pub tasks: usize,
    /// Open files, sockets among them.
    pub files: usize,
    /// The bytes allocated and not freed.
    pub heap: usize,
}

impl Usage {
    /// Measures now. `allocator` must be the global one.
    pub fn measure(allocator: &StatsAlloc<System>) -> Self {
        let stats = allocator.stats();
        Self {
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
            files: std::fs::read_dir("/dev/fd").expect("a list of open files").count(),
            heap: stats.bytes_allocated.saturating_sub(stats.bytes_deallocated),
        }
    }
}
