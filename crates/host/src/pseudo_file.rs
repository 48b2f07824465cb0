//! The small text files of `/proc`, `/sys` and `/etc`.

use std::fs;

/// The text of the first of these files that can be read, or nothing.
pub(crate) fn first_of(paths: &[&str]) -> String {
    let text = paths.iter().find_map(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    text.trim_end_matches(['\0', '\n']).to_owned()
}

/// `/proc/meminfo`. procfs refuses one that lacks any usual line, as an emulated `/proc` may.
pub(crate) struct Meminfo(String);

impl Meminfo {
    pub(crate) fn read() -> Self {
        Self(first_of(&["/proc/meminfo"]))
    }

    pub(crate) fn bytes(&self, field: &str) -> Option<u64> {
        let amount = self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        amount.trim_end_matches("kB").trim().parse::<u64>().ok()?.checked_mul(1024)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_meminfo_gives_the_fields_that_it_has() {
        let meminfo = Meminfo("MemTotal:    2048 kB\nMemFree: 1 kB".into());
        let read = ["MemTotal", "MemFree", "Mem", "Slab"].map(|field| meminfo.bytes(field));
        assert_eq!(read, [Some(2 << 20), Some(1024), None, None]);
    }
}
