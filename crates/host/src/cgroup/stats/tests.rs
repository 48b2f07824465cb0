use std::fs;

use tempfile::TempDir;

use super::{Figure::*, *};

/// A container's files, each after a line `== PATH`.
const V1: &str = include_str!("container-v1.txt");
const V2: &str = include_str!("container-v2.txt");

/// The cgroup `pod` in a hierarchy with these files. A later file replaces an earlier one.
fn cgroup(is_v2: bool, files: &str) -> (Cgroup, TempDir) {
    let mount = tempfile::tempdir().unwrap();
    for (name, text) in files.split("== ").filter_map(|file| file.split_once('\n')) {
        let path = mount.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    (Cgroup::within(Hierarchy::at(mount.path(), is_v2), "/pod"), mount)
}

#[test]
fn both_versions_give_the_same_readings() {
    for (cgroup, _mount) in [cgroup(false, V1), cgroup(true, V2)] {
        let figures = cgroup.figures(|_| true);
        for (figure, value) in [
            (CpuTime, 2_031_000_000),
            (UserTime, 1_500_000_000),
            (SystemTime, 530_000_000),
            (Periods, 211),
            (ThrottledPeriods, 37),
            (ThrottledTime, 2_950_417_000),
            (Quota, 10_000),
            (Period, 100_000),
            (Shares, 106),
            (MemoryUsage, 9_338_880),
            (PeakMemory, 12_582_912),
            (Rss, 3_145_728),
            (Cache, 5_918_720),
            (MappedFile, 1_216_512),
            (ActiveFile, 1_724_416),
            (InactiveFile, 4_194_304),
            (KernelMemory, 274_432),
            (Figure::Swap, 8192),
            (PageFaults, 1149),
            (MajorPageFaults, 12),
            (LimitHits, 4),
            (OomKills, 1),
            (MemoryLimit, 64 << 20),
            (Threads, 3),
        ] {
            assert_eq!(figures.get(figure), Some(value), "{figure:?} of {cgroup:?}");
        }
        assert!(figures.is_unlimited(ThreadLimit) && figures.get(ThreadLimit).is_none());
        assert_eq!(cgroup.cpu_time(), Some(Duration::from_millis(2031)));
        let memory = Memory {
            working_set: 5_144_576,
            usage: 9_338_880,
            rss: 3_145_728,
            available: Some((64 << 20) - 5_144_576),
            page_faults: 1149,
            major_page_faults: 12,
        };
        assert_eq!(cgroup.memory(), Some(memory));
        assert_eq!(cgroup.swap(), Some(super::Swap { used: 8192, limit: Some(16 << 20) }));
        let io = BlockIo { device: (254, 0), bytes: [1_392_640, 3_145_728], operations: [21, 6] };
        assert_eq!(cgroup.block_io(), [io]);
    }
}

#[test]
fn without_limits_there_is_no_throttling_and_nothing_available() {
    let v1 = "== cpu/pod/cpu.cfs_quota_us\n-1\n== memory/pod/memory.limit_in_bytes\n9223372036854771712\n";
    let v2 = "== pod/cpu.max\nmax 100000\n== pod/memory.max\nmax\n";
    for (cgroup, _mount) in [cgroup(false, &[V1, v1].concat()), cgroup(true, &[V2, v2].concat())] {
        let figures = cgroup.figures(|_| true);
        assert!(figures.is_unlimited(Quota) && figures.is_unlimited(MemoryLimit));
        assert_eq!([Periods, Period].map(|it| figures.get(it)), [None, Some(100_000)]);
        assert_eq!(cgroup.memory().unwrap().available, None);
    }
}

#[test]
fn centuries_of_cpu_time_are_not_taken_for_the_lack_of_a_limit() {
    let v1 = "== cpuacct/pod/cpuacct.usage\n10000000000000000000\n";
    let v2 = "== pod/cpu.stat\nusage_usec 10000000000000000\n";
    for (cgroup, _mount) in [cgroup(false, v1), cgroup(true, v2)] {
        assert_eq!(cgroup.cpu_time(), Some(Duration::from_secs(10_000_000_000)));
    }
}

#[test]
fn what_is_missing_is_not_read_as_zero() {
    let (gone, _mount) = cgroup(true, "");
    assert_eq!((gone.cpu_time(), gone.memory(), gone.swap()), (None, None, None));
    assert!(!gone.figures(|_| true).is_unlimited(MemoryLimit));
    assert!(gone.members(None).is_empty() && gone.block_io().is_empty());
    assert_eq!(gone.pressure(), [None; 3]);

    let padding = "other 1\n".repeat(1000);
    let stat = format!("== pod/memory.stat\nanon 300\n{padding}file 700\ninactive_file 400\n");
    let (like_the_root, _mount) = cgroup(true, &stat);
    assert_eq!(like_the_root.memory().map(|it| (it.usage, it.working_set)), Some((1000, 600)));
}

#[test]
fn pressure_is_read_on_version_2() {
    let old_kernel = "== pod/cpu.pressure\nsome avg10=1.50 avg60=0.25 avg300=0.00 total=77\n";
    let (v2, _mount) = cgroup(true, &[V2, old_kernel].concat());
    let [cpu, memory, io] = v2.pressure().map(Option::unwrap);
    let some = Stall { averages: [1.5, 0.25, 0.0], total: 77 };
    assert_eq!(cpu, Pressure { some, full: Stall::default() });
    assert_eq!([memory.some, memory.full, io.full].map(|it| it.total), [5120, 4310, 88_002]);
    assert_eq!(cgroup(false, V1).0.pressure(), [None; 3]);
}

#[test]
fn a_device_without_counters_takes_none_from_the_next() {
    let (cgroup, _mount) = cgroup(true, "== pod/io.stat\n7:0 \n7:1 8:0 rbytes=5 wbytes=6\n");
    let read = Vec::from_iter(cgroup.block_io().iter().map(|io| (io.device, io.bytes)));
    assert_eq!(read, [((7, 0), [0, 0]), ((8, 0), [5, 6])]);
}

#[test]
fn containers_are_found_under_each_runtimes_names() {
    let files = "== pod/a1/cgroup.procs\n1\n== pod/cri-containerd-b2.scope/cgroup.procs\n2\n\
                 == pod/crio-c3/cgroup.procs\n3\n== pod/crio-conmon-c3/cgroup.procs\n4\n\
                 == pod/crio-d4.scope/cgroup.procs\n== pod/crio-d4.scope/container/cgroup.procs\n5\n6\n\
                 == pod/crio-conmon-d4.scope/cgroup.procs\n7\n";
    let (pod, _mount) = cgroup(true, files);
    let members = ["a1", "b2", "c3", "d4", "1"].map(|id| {
        let found = pod.children().into_iter().filter(|child| child.is_of_container(id));
        Vec::from_iter(found.flat_map(|child| child.nearest_members()))
    });
    assert_eq!(members, [&[1][..], &[2], &[3], &[5, 6], &[]]);
    let mut all = pod.members(Some("b2"));
    all.sort_unstable();
    assert_eq!(all, [1, 3, 5, 6]);
}

#[test]
fn a_systemd_below_cruns_cgroup_is_found_without_what_it_has_nested() {
    let files = "== pod/crio-a1.scope/container/init.scope/cgroup.procs\n1\n\
                 == pod/crio-a1.scope/container/machine.slice/inner/cgroup.procs\n2\n";
    let (pod, _mount) = cgroup(true, files);
    assert_eq!(pod.children()[0].nearest_members(), [1]);
    assert_eq!(pod.members(None), [1]);
}
