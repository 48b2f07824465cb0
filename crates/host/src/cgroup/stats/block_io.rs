//! What a cgroup has read from and written to block devices.

use super::{Cgroup, files::Files};

/// A cgroup's traffic with one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockIo {
    /// The device's major and minor number.
    pub device: (u32, u32),
    /// The bytes read, and those written.
    pub bytes: [u64; 2],
    /// The number of reads, and that of writes.
    pub operations: [u64; 2],
}

impl Cgroup {
    /// Its traffic with each device that the kernel lists for it.
    pub fn block_io(&self) -> Vec<BlockIo> {
        let (mut all, mut files) = (Vec::new(), Files::of(self));
        if self.is_v2() {
            take(&mut all, files.read("io.stat"), |io, key| match key {
                "rbytes" => Some(&mut io.bytes[0]),
                "wbytes" => Some(&mut io.bytes[1]),
                "rios" => Some(&mut io.operations[0]),
                "wios" => Some(&mut io.operations[1]),
                _ => None,
            });
            return all;
        }
        let direction = |key: &str| ["Read", "Write"].iter().position(|it| *it == key);
        let bytes = files.read("blkio.throttle.io_service_bytes_recursive");
        take(&mut all, bytes, |io, key| io.bytes.get_mut(direction(key)?));
        if !all.is_empty() {
            let operations = files.read("blkio.throttle.io_serviced_recursive");
            take(&mut all, operations, |io, key| io.operations.get_mut(direction(key)?));
        }
        all
    }
}

/// A line is `8:0 rbytes=1 wbytes=2` on version 2, and `8:0 Read 1` on version 1.
fn take(
    all: &mut Vec<BlockIo>,
    text: Option<&str>,
    counter: impl for<'a> Fn(&'a mut BlockIo, &str) -> Option<&'a mut u64>,
) {
    for line in text.unwrap_or_default().lines() {
        let mut words = line.split([' ', '=']).filter(|word| !word.is_empty()).peekable();
        // Some kernels end no line after a device that has no counters.
        let devices = std::iter::from_fn(|| words.next_if(|word| word.contains(':')));
        let numbers = devices.last().and_then(|word| word.split_once(':'));
        let Some(device) = numbers.and_then(|(a, b)| a.parse().ok().zip(b.parse().ok())) else {
            continue;
        };
        let index = all.iter().position(|io| io.device == device).unwrap_or_else(|| {
            all.push(BlockIo { device, ..BlockIo::default() });
            all.len() - 1
        });
        while let Some((key, value)) = words.next().zip(words.next()) {
            if let Some((counter, value)) = counter(&mut all[index], key).zip(value.parse().ok()) {
                *counter = value;
            }
        }
    }
}
