//! The allocator, and the return of freed memory to the system.

use std::time::Duration;

use tokio::{task::spawn_blocking, time::sleep};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERVAL: Duration = Duration::from_secs(10);

/// Never returns. mimalloc has no thread of its own: it gives freed pages back in the course of
/// later allocations, and a quiet process makes too few of those.
pub(crate) async fn keep_returning() {
    loop {
        sleep(INTERVAL).await;
        // Giving back gigabytes takes a while.
        let _ = spawn_blocking(|| mimalloc::collect(true)).await;
    }
}
