//! The `hugetlb` controller. systemd does not manage it, so both drivers write its files.

use std::io;

use podwright_core::huge_pages::{HugePages, cgroup_name};

use super::hierarchy::{Hierarchy, write};

const CONTROLLER: &str = "hugetlb";

impl Hierarchy {
    /// Whether huge pages can be limited.
    pub fn accounts_for_huge_pages(&self) -> bool {
        self.has_controller(CONTROLLER)
    }

    pub(super) fn limit_huge_pages(&self, path: &str, limits: &HugePages) -> io::Result<()> {
        // systemd may not have made the slice's folder yet, and takes over one that exists.
        self.create_with(&[CONTROLLER], path)?;
        let limit = if self.is_v2 { "max" } else { "limit_in_bytes" };
        for (size, bytes) in limits {
            let (size, bytes) = (cgroup_name(*size), bytes.to_string());
            let file = |kind| self.file(path, &format!("{CONTROLLER}.{size}.{kind}{limit}"));
            write(&file(""), &bytes)?;
            // From Linux 5.7, a mapping that is too large fails, where a page fault would kill.
            let reserved = file("rsvd.");
            if reserved.exists() {
                write(&reserved, &bytes)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_version_has_its_own_files() {
        let v1 = ["hugetlb/pod/hugetlb.2MB.limit_in_bytes"];
        let v2 = ["pod/hugetlb.2MB.max", "pod/hugetlb.2MB.rsvd.max"];
        for (is_v2, files) in [(false, &v1[..]), (true, &v2)] {
            let mount = tempfile::tempdir().unwrap();
            let at = |file: &str| mount.path().join(file);
            for file in files.iter().chain(&["cgroup.subtree_control"]) {
                fs::create_dir_all(at(file).parent().unwrap()).unwrap();
                fs::write(at(file), "").unwrap();
            }
            fs::write(at("cgroup.controllers"), "cpu hugetlb").unwrap();
            let limits = [(2 << 20, 4 << 20)].into();
            Hierarchy::at(mount.path(), is_v2).limit_huge_pages("/pod", &limits).unwrap();
            let read = |file: &str| fs::read_to_string(at(file)).unwrap();
            files.iter().for_each(|file| assert_eq!(read(file), "4194304"));
            assert_eq!(read("cgroup.subtree_control"), if is_v2 { "+hugetlb" } else { "" });
        }
    }
}
