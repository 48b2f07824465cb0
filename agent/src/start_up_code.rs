//! Lets go of the code that only the start needs.
//!
//! Reading flags, YAML and certificates touches a little of nearly every part of the binary, and the
//! kernel maps 64 KiB or more for each touch. Unmapped, those pages are the first that it reclaims.

use std::{fs, ops::Range};

use nix::libc;

/// Unmaps the program's code. What is still in use comes back from the page cache, page by page.
#[inline(never)] // scripts/order-code looks for it.
pub(crate) fn release() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    for range in unwritten(&maps, release as fn() as usize) {
        #[expect(unsafe_code, reason = "madvise has no safe wrapper")]
        // SAFETY: nothing writes to these private mappings of a file, so each page that is dropped
        // comes back with the same bytes.
        unsafe {
            libc::madvise(range.start as *mut libc::c_void, range.len(), libc::MADV_DONTNEED);
        }
    }
}

/// The code and the first segment of the file that holds `address`. Its other read-only segments
/// are left out, since the loader writes relocations into one of them.
fn unwritten(maps: &str, address: usize) -> Vec<Range<usize>> {
    let mappings: Vec<_> = maps.lines().filter_map(Mapping::parse).collect();
    let own = mappings.iter().find(|mapping| mapping.range.contains(&address));
    let file = own.map(|own| own.file).filter(|(_, inode)| *inode != "0");
    let is_unwritten = |mapping: &&Mapping| {
        Some(mapping.file) == file
            && matches!((mapping.rights, mapping.offset), ("r-xp", _) | ("r--p", 0))
    };
    mappings.iter().filter(is_unwritten).map(|mapping| mapping.range.clone()).collect()
}

struct Mapping<'a> {
    range: Range<usize>,
    rights: &'a str,
    offset: usize,
    /// The device and the inode.
    file: (&'a str, &'a str),
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            rights: fields.next()?,
            offset: hex(fields.next()?)?,
            file: (fields.next()?, fields.next()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relocated_data_and_other_mappings_are_kept() {
        let maps = "\
            1000-2000 r--p 00000000 fe:00 7 /usr/bin/podwright (deleted)\n\
            2000-5000 r-xp 00001000 fe:00 7 /usr/bin/podwright (deleted)\n\
            5000-6000 r--p 00004000 fe:00 7 /usr/bin/podwright (deleted)\n\
            6000-7000 rw-p 00005000 fe:00 7 /usr/bin/podwright (deleted)\n\
            7000-8000 r-xp 00000000 00:00 0\n\
            8000-9000 r-xp 00001000 fe:00 8 /usr/lib/libc.so.6\n";
        assert_eq!(unwritten(maps, 0x3000), [0x1000..0x2000, 0x2000..0x5000]);
        // Code that a packer has unpacked has no file to come back from.
        assert!(unwritten(maps, 0x7000).is_empty());
    }
}
