//! Writes the `container_*` metrics.

use std::{
    fmt::Display,
    io::{self, Write},
};

use k8s_openapi::jiff::Timestamp;
use podwright_host::{
    Disk,
    cgroup::{BlockIo, Figure, Figure::*},
};

use super::{disks::Disks, rows::Row};
use crate::stats::exposition::labels;

/// Where a metric's samples come from.
#[derive(Clone, Copy)]
enum Source {
    Count(Figure),
    /// It is 0 where it is not set.
    Limit(Figure),
    /// With further labels.
    Seconds(Figure, &'static str),
    /// With further labels.
    Other(fn(&Row) -> Option<u64>, &'static str),
    Now,
    Faults,
    /// The indices into [`Row::stalls`].
    Stall(usize, usize),
    /// The index into an interface's counts.
    Network(usize),
    /// Of each device and, if a column of `/proc/diskstats` is given, of each file system.
    Io(fn(&BlockIo) -> u64, Option<usize>),
    IoBytes,
    Space(fn(Disk) -> u64),
    /// A column of `/proc/diskstats`, and how many of its units make one of ours.
    Device(usize, f64),
}
use Source::*;

/// A name has `container_` before it. As in cAdvisor, [`is_counter`] goes by its end.
#[rustfmt::skip]
const FAMILIES: &[(&str, Source, &str)] = &[
    ("blkio_device_usage_total", IoBytes, "Bytes moved to or from a block device"),
    ("cpu_cfs_periods_total", Count(Periods), "Periods of the CPU quota in which it ran"),
    ("cpu_cfs_throttled_periods_total", Count(ThrottledPeriods), "Periods in which it used its quota up"),
    ("cpu_cfs_throttled_seconds_total", Seconds(ThrottledTime, ""), "Time for which its quota held it back"),
    ("cpu_system_seconds_total", Seconds(SystemTime, ""), "CPU time in the kernel"),
    ("cpu_usage_seconds_total", Seconds(CpuTime, r#",cpu="total""#), "CPU time, on all cores together"),
    ("cpu_user_seconds_total", Seconds(UserTime, ""), "CPU time outside the kernel"),
    ("file_descriptors", Other(|it| it.processes.as_ref()?.open_files, ""), "Open files"),
    ("fs_inodes_free", Space(|it| it.inodes.free.unsigned_abs()), "A file system's free inodes"),
    ("fs_inodes_total", Space(|it| it.inodes.total.unsigned_abs()), "A file system's inodes"),
    ("fs_io_current", Device(8, 1.0), "Operations under way"),
    ("fs_io_time_seconds_total", Device(9, 1e3), "Time in which the device was busy"),
    ("fs_io_time_weighted_seconds_total", Device(10, 1e3), "That time, multiplied by the operations under way"),
    ("fs_limit_bytes", Space(|it| it.bytes.total.unsigned_abs()), "A file system's size"),
    ("fs_read_seconds_total", Device(3, 1e3), "Time that reads took"),
    ("fs_reads_bytes_total", Io(|it| it.bytes[0], None), "Bytes read"),
    ("fs_reads_merged_total", Device(1, 1.0), "Reads that were merged with another"),
    ("fs_reads_total", Io(|it| it.operations[0], Some(0)), "Reads"),
    ("fs_sector_reads_total", Device(2, 1.0), "Sectors read"),
    ("fs_sector_writes_total", Device(6, 1.0), "Sectors written"),
    ("fs_usage_bytes", Space(|it| it.used_bytes), "What a file system's files take"),
    ("fs_write_seconds_total", Device(7, 1e3), "Time that writes took"),
    ("fs_writes_bytes_total", Io(|it| it.bytes[1], None), "Bytes written"),
    ("fs_writes_merged_total", Device(5, 1.0), "Writes that were merged with another"),
    ("fs_writes_total", Io(|it| it.operations[1], Some(4)), "Writes"),
    ("last_seen", Now, "When it was read, in Unix time"),
    ("memory_cache", Count(Cache), "Bytes of cached files"),
    ("memory_failcnt", Count(LimitHits), "How often it met its memory limit"),
    ("memory_failures_total", Faults, "Page faults"),
    ("memory_kernel_usage", Count(KernelMemory), "Bytes of the kernel's own memory"),
    ("memory_mapped_file", Count(MappedFile), "Bytes of mapped files"),
    ("memory_max_usage_bytes", Count(PeakMemory), "The most memory that it has used"),
    ("memory_rss", Count(Rss), "Bytes of anonymous memory"),
    ("memory_swap", Count(Swap), "Bytes in swap"),
    ("memory_total_active_file_bytes", Count(ActiveFile), "Cached files that were read lately"),
    ("memory_total_inactive_file_bytes", Count(InactiveFile), "The other cached files"),
    ("memory_usage_bytes", Count(MemoryUsage), "Memory in use, with all cached files"),
    ("memory_working_set_bytes", Other(|it| it.figures.working_set(), ""), "Memory in use, less the inactive file cache"),
    ("network_receive_bytes_total", Network(0), "Bytes received"),
    ("network_receive_errors_total", Network(2), "Errors in receiving"),
    ("network_receive_packets_dropped_total", Network(3), "Packets dropped on their way in"),
    ("network_receive_packets_total", Network(1), "Packets received"),
    ("network_transmit_bytes_total", Network(4), "Bytes sent"),
    ("network_transmit_errors_total", Network(6), "Errors in sending"),
    ("network_transmit_packets_dropped_total", Network(7), "Packets dropped on their way out"),
    ("network_transmit_packets_total", Network(5), "Packets sent"),
    ("oom_events_total", Count(OomKills), "Processes killed for lack of memory"),
    ("pressure_cpu_stalled_seconds_total", Stall(0, 1), "Time in which all tasks waited for a CPU"),
    ("pressure_cpu_waiting_seconds_total", Stall(0, 0), "Time in which some task waited for a CPU"),
    ("pressure_io_stalled_seconds_total", Stall(2, 1), "Time in which all tasks waited for I/O"),
    ("pressure_io_waiting_seconds_total", Stall(2, 0), "Time in which some task waited for I/O"),
    ("pressure_memory_stalled_seconds_total", Stall(1, 1), "Time in which all tasks waited for memory"),
    ("pressure_memory_waiting_seconds_total", Stall(1, 0), "Time in which some task waited for memory"),
    ("processes", Other(|it| Some(it.processes.as_ref()?.count), ""), "Processes"),
    ("sockets", Other(|it| it.processes.as_ref()?.sockets, ""), "Open sockets"),
    ("spec_cpu_period", Count(Period), "The period of its CPU quota, in microseconds"),
    ("spec_cpu_quota", Count(Quota), "Its CPU time in a period, in microseconds"),
    ("spec_cpu_shares", Count(Shares), "Its weight when CPUs are short"),
    ("spec_memory_limit_bytes", Limit(MemoryLimit), "Its memory limit, or 0"),
    ("spec_memory_reservation_limit_bytes", Limit(MemoryReservation), "Its protected memory, or 0"),
    ("spec_memory_swap_limit_bytes", Limit(SwapLimit), "Its swap limit, or 0"),
    ("start_time_seconds", Other(|it| it.started_at?.as_second().try_into().ok(), ""), "When it started, in Unix time"),
    ("threads", Count(Threads), "Threads"),
    ("threads_max", Limit(ThreadLimit), "Its limit of threads, or 0"),
    ("ulimits_soft", Other(|it| it.processes.as_ref()?.max_open_files, r#",ulimit="max_open_files""#), "The first process's soft limit"),
];

fn is_counter(name: &str) -> bool {
    (name.ends_with("_total") && name != "fs_inodes_total") || name == "memory_failcnt"
}

/// The first row is the root's, to which the file systems belong.
pub(super) fn write(out: &mut dyn Write, rows: &[Row], disks: &Disks) -> io::Result<()> {
    let (now, none) = (Timestamp::now().as_second(), Disks::default());
    let mut text = String::new();
    for &(name, source, help) in FAMILIES {
        let kind = if is_counter(name) { "counter" } else { "gauge" };
        let name = format!("container_{name}");
        let mut header = Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        for (index, row) in rows.iter().enumerate() {
            let mut add = |more_labels: &str, value: &dyn Display| {
                text.extend(header.take());
                text.extend([&name, "{", &row.labels, more_labels, "} "]);
                let _never_fails = std::fmt::write(&mut text, format_args!("{value}\n"));
            };
            source.samples(row, disks, if index == 0 { disks } else { &none }, now, &mut add);
            out.write_all(text.as_bytes())?;
            text.clear();
        }
    }
    Ok(())
}

impl Source {
    fn samples(
        self,
        row: &Row,
        all: &Disks,
        own: &Disks,
        now: i64,
        add: &mut dyn FnMut(&str, &dyn Display),
    ) -> Option<()> {
        let (figures, device) = (&row.figures, |name: &str| labels(&[("device", name)]));
        match self {
            Count(figure) => add("", &figures.get(figure)?),
            Limit(figure) if figures.is_unlimited(figure) => add("", &0),
            Limit(figure) => add("", &figures.get(figure)?),
            Seconds(figure, labels) => add(labels, &(figures.get(figure)? as f64 / 1e9)),
            Other(value, labels) => add(labels, &value(row)?),
            Now => add("", &now),
            Faults => {
                let (all, major) = (figures.get(PageFaults)?, figures.get(MajorPageFaults)?);
                add(r#",failure_type="pgfault",scope="container""#, &all);
                add(r#",failure_type="pgfault",scope="hierarchy""#, &all);
                add(r#",failure_type="pgmajfault",scope="container""#, &major);
                add(r#",failure_type="pgmajfault",scope="hierarchy""#, &major);
            }
            Stall(resource, extent) => add("", &(row.stalls[resource]?[extent] as f64 / 1e6)),
            Network(index) => row.network.iter().for_each(|it| add(&it.label, &it.counts[index])),
            Io(value, column) => {
                row.block_io.iter().for_each(|io| add(&device(&all.name(io.device)), &value(io)));
                for it in &own.file_systems {
                    let is_given = row.block_io.iter().any(|io| io.device == it.number);
                    if let Some(counts) = it.counts.filter(|_| !is_given) {
                        add(&device(&it.device), &counts[column?]);
                    }
                }
            }
            IoBytes => {
                for io in &row.block_io {
                    let ((major, minor), device) = (io.device, device(&all.name(io.device)));
                    for (operation, bytes) in ["Read", "Write"].iter().zip(io.bytes) {
                        let labels = format!(
                            r#"{device},major="{major}",minor="{minor}",operation="{operation}""#
                        );
                        add(&labels, &bytes);
                    }
                }
            }
            Space(value) => {
                own.file_systems.iter().for_each(|it| add(&device(&it.device), &value(it.disk)));
            }
            Device(column, unit) => {
                for it in &own.file_systems {
                    if let Some(counts) = it.counts {
                        add(&device(&it.device), &(counts[column] as f64 / unit));
                    }
                }
            }
        }
        Some(())
    }
}
