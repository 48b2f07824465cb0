//! The machine's block devices, and the file systems on them. It all blocks.

use std::{collections::HashSet, fs, path::Path};

use podwright_host::Disk;
use rustix::fs::{major, minor};

#[derive(Default)]
pub(super) struct Disks {
    devices: Vec<Device>,
    pub(super) file_systems: Vec<FileSystem>,
}

struct Device {
    number: (u32, u32),
    path: String,
    counts: [u64; 11],
}

pub(super) struct FileSystem {
    /// As the mount names it.
    pub(super) device: String,
    pub(super) number: (u32, u32),
    pub(super) disk: Disk,
    /// The device's columns of `/proc/diskstats`.
    pub(super) counts: Option<[u64; 11]>,
}

impl Disks {
    pub(super) fn read() -> Self {
        let read = |file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
        Self::parse(&read("/proc/diskstats"), &read("/proc/self/mounts"))
    }

    /// File servers are left out, as they may hang, and so is tmpfs, of which each pod has some.
    pub(super) fn parse(diskstats: &str, mounts: &str) -> Self {
        let devices = Vec::from_iter(diskstats.lines().filter_map(|line| {
            let mut words = line.split_whitespace();
            let number = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            let path = format!("/dev/{}", words.next()?);
            let counts = Vec::from_iter(words.take(11).map_while(|it| it.parse().ok()));
            Some(Device { number, path, counts: counts.try_into().ok()? })
        }));
        let mut seen = HashSet::new();
        let file_system = |line| {
            let mut words = str::split(line, ' ');
            let (device, folder, kind) = (words.next()?, words.next()?, words.next()?);
            let is_local = device.starts_with("/dev/") && !kind.starts_with("fuse");
            if !is_local || kind == "squashfs" || seen.contains(device) {
                return None;
            }
            let disk = Disk::at(Path::new(folder))?;
            seen.insert(device);
            let number = (major(disk.device), minor(disk.device));
            let counts = devices.iter().find(|it| it.number == number).map(|it| it.counts);
            Some(FileSystem { device: device.into(), number, disk, counts })
        };
        Self { file_systems: mounts.lines().filter_map(file_system).collect(), devices }
    }

    /// Such as `/dev/sda`, or `8:0` for a device that has gone.
    pub(super) fn name(&self, number: (u32, u32)) -> String {
        let device = self.devices.iter().find(|device| device.number == number);
        device.map_or_else(|| format!("{}:{}", number.0, number.1), |it| it.path.clone())
    }
}
