//! Pressure stall information (PSI): how long tasks have waited for a resource.

use std::fs;

use super::{Cgroup, files::Files};

/// The waits for one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pressure {
    /// While at least one task waited.
    pub some: Stall,
    /// While all that were not idle waited.
    pub full: Stall,
}

/// Time spent waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stall {
    /// In percent of the last 10, 60 and 300 seconds.
    pub averages: [f64; 3],
    /// In microseconds.
    pub total: u64,
}

impl Cgroup {
    /// The pressure on CPU, memory and I/O. Version 1 has it only for the root, which is the machine.
    pub fn pressure(&self) -> [Option<Pressure>; 3] {
        if self.path.as_os_str().is_empty() {
            let files = ["/proc/pressure/cpu", "/proc/pressure/memory", "/proc/pressure/io"];
            return files.map(|file| parse(&fs::read_to_string(file).ok()?));
        }
        if !self.is_v2() {
            return [None; 3];
        }
        let mut files = Files::of(self);
        ["cpu.pressure", "memory.pressure", "io.pressure"].map(|name| parse(files.read(name)?))
    }
}

fn parse(text: &str) -> Option<Pressure> {
    let stall = |kind| {
        let line = text.lines().find_map(|line| line.strip_prefix(kind))?;
        let mut values = line.split(' ').filter_map(|word| Some(word.split_once('=')?.1));
        let mut average = || values.next()?.parse().ok();
        let averages = [average()?, average()?, average()?];
        Some(Stall { averages, total: values.next()?.parse().ok()? })
    };
    // Before Linux 5.13 the CPU has no `full`.
    Some(Pressure { some: stall("some")?, full: stall("full").unwrap_or_default() })
}
