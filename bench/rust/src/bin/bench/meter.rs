//! Reads a process's CPU time and memory from outside, so that all are measured alike.

use std::fs;

use anyhow::{Context, Result};

/// `USER_HZ`, which is the same on every architecture that Rust and Go share.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub(crate) struct Meter {
    pub(crate) pid: u32,
}

impl Meter {
    /// User and system time in seconds.
    pub(crate) fn cpu(self) -> Result<f64> {
        let stat = self.read("stat")?;
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks = after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        // Ticks are rounded down. The threads' own times are exact, but lack those that have ended.
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid))?.filter_map(|task| {
            let times = fs::read_to_string(task.ok()?.path().join("schedstat")).ok()?;
            times.split(' ').next()?.parse::<f64>().ok()
        });
        Ok((ticks / TICKS_PER_SECOND).max(threads.sum::<f64>() / 1e9))
    }

    /// Resident bytes, less the program's own file.
    pub(crate) fn memory(self) -> Result<f64> {
        self.status("RssAnon")
    }

    /// The most that [`memory`](Self::memory) has been since [`reset_peak`](Self::reset_peak).
    pub(crate) fn peak(self) -> Result<f64> {
        Ok(self.status("VmHWM")? - self.status("RssFile")?)
    }

    pub(crate) fn reset_peak(self) -> Result<()> {
        fs::write(format!("/proc/{}/clear_refs", self.pid), "5").context("cannot reset the peak")
    }

    /// All resident bytes, as `top` shows them.
    pub(crate) fn resident(self) -> Result<f64> {
        self.status("VmRSS")
    }

    pub(crate) fn peak_resident(self) -> Result<f64> {
        self.status("VmHWM")
    }

    fn status(self, field: &str) -> Result<f64> {
        let status = self.read("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        let kib = line.with_context(|| format!("process {} has ended", self.pid))?;
        Ok(kib.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }

    fn read(self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.pid);
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }
}
