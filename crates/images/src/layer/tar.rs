//! Reads a tar stream as Go's `archive/tar` does, which is what images are made for.
//!
//! The `tar` crate decodes the headers. Its own reader is not used: it takes extensions of any size
//! into memory, loses attributes that hold a line feed, and does not know PAX's sparse files.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, ErrorKind, Read},
};

use rustix::fs::Timespec;
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

const BLOCK: u64 = 512;
/// For a long name, an entry's PAX records, or the map of a sparse file.
const MAX_EXTENSION: u64 = 1 << 20;

pub(crate) fn invalid(why: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

pub(crate) struct Entry {
    pub(crate) header: Header,
    pub(crate) kind: EntryType,
    pub(crate) path: Vec<u8>,
    pub(crate) link: Vec<u8>,
    pub(crate) size: u64,
    pub(super) owner: (u32, u32),
    pub(super) mode: u32,
    pub(super) modified: Timespec,
    pub(super) xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The offset and the length of each part of a sparse file that the stream holds.
    pub(super) extents: Option<Vec<(u64, u64)>>,
}

pub(crate) struct Reader<R> {
    stream: R,
    position: u64,
    /// Where the content of the last entry ends.
    end: u64,
}

impl<R: BufRead> Reader<R> {
    pub(crate) fn new(stream: R) -> Self {
        Self { stream, position: 0, end: 0 }
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Hands on the next bytes of an entry's content, straight from the stream's buffer.
    pub(super) fn copy(
        &mut self,
        mut length: u64,
        mut to: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        while length > 0 {
            let buffer = self.stream.fill_buf()?;
            let count = length.min(buffer.len() as u64) as usize;
            if count == 0 {
                return Err(invalid("the archive is cut short"));
            }
            to(&buffer[..count])?;
            self.stream.consume(count);
            self.position += count as u64;
            length -= count as u64;
        }
        Ok(())
    }

    fn block(&mut self, block: &mut [u8; BLOCK as usize]) -> io::Result<()> {
        let mut rest = &mut block[..];
        self.copy(BLOCK, |bytes| io::Write::write_all(&mut rest, bytes))
    }

    fn expect(&mut self, size: u64) -> io::Result<()> {
        self.end = self.position.checked_add(size).ok_or_else(|| invalid("a size is too large"))?;
        Ok(())
    }

    fn header(&mut self) -> io::Result<Option<Header>> {
        self.copy(self.end - self.position, |_| Ok(()))?;
        // Some tools end the stream with the last file's last byte.
        let padding = self.position.wrapping_neg() % BLOCK;
        self.position += (&mut self.stream).take(padding).read(&mut [0; BLOCK as usize])? as u64;
        if self.stream.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.copy(self.position.wrapping_neg() % BLOCK, |_| Ok(()))?;
        let mut header = Header::new_old();
        self.block(header.as_mut_bytes())?;
        let bytes = header.as_bytes();
        if *bytes == [0; BLOCK as usize] {
            return Ok(None);
        }
        let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>();
        if header.cksum().ok() != Some(sum(bytes) - sum(&bytes[148..156]) + 8 * u32::from(b' ')) {
            return Err(invalid("this is not a tar archive, or it is damaged"));
        }
        Ok(Some(header))
    }

    fn extension(&mut self, size: u64) -> io::Result<Vec<u8>> {
        if size > MAX_EXTENSION {
            return Err(invalid("an extended header is larger than 1 MiB"));
        }
        let mut content = Vec::new();
        self.expect(size)?;
        self.copy(size, |bytes| io::Write::write_all(&mut content, bytes))?;
        Ok(content)
    }

    pub(crate) fn next(&mut self) -> io::Result<Option<Entry>> {
        let (mut path, mut link, mut records) = (None, None, Vec::new());
        while let Some(header) = self.header()? {
            let size = field(&header.as_old().size, || header.entry_size())?;
            let up_to_nul = |mut name: Vec<u8>| {
                name.truncate(name.iter().position(|&byte| byte == 0).unwrap_or(name.len()));
                Some(name)
            };
            match header.entry_type() {
                EntryType::GNULongName => path = up_to_nul(self.extension(size)?),
                EntryType::GNULongLink => link = up_to_nul(self.extension(size)?),
                EntryType::XHeader => records = self.extension(size)?,
                EntryType::XGlobalHeader => self.expect(size)?,
                _ => {
                    let mut entry = Entry::new(header, size)?;
                    let sparse = entry.extend(&records)?;
                    entry.path = path.unwrap_or(entry.path);
                    entry.link = link.unwrap_or(entry.link);
                    return self.begin(entry, sparse).map(Some);
                }
            }
        }
        Ok(None)
    }

    /// Moves to the entry's content.
    fn begin(&mut self, mut entry: Entry, mut sparse: Sparse) -> io::Result<Entry> {
        use EntryType::{Block, Char, Directory, Fifo, Link, Symlink};
        if entry.header.as_old().linkflag == [0] && entry.path.ends_with(b"/") {
            entry.kind = Directory;
        }
        if matches!(entry.kind, Block | Char | Directory | Fifo | Link | Symlink) {
            (entry.size, sparse) = (0, Sparse::default());
        }
        if let Some(gnu) = entry.header.as_gnu().filter(|_| entry.kind.is_gnu_sparse()) {
            sparse.size = Some(gnu.real_size().map_err(|_| bad_map())?);
            sparse.add(&gnu.sparse)?;
            let mut more = GnuExtSparseHeader::new();
            more.isextended = gnu.isextended;
            while more.is_extended() {
                self.block(more.as_mut_bytes())?;
                sparse.add(&more.sparse)?;
            }
        }
        self.expect(entry.size)?;
        if let Some(size) = sparse.size {
            if sparse.has_map_in_content {
                sparse.map = self.sparse_map()?;
            }
            entry.path = sparse.name.take().unwrap_or(entry.path);
            entry.extents = Some(sparse.extents(size, self.end - self.position)?);
            entry.size = size;
        }
        Ok(entry)
    }

    /// A count of extents, and two numbers for each, a line apiece.
    fn sparse_map(&mut self) -> io::Result<Vec<u64>> {
        let (mut numbers, mut line, mut block) = (Vec::new(), Vec::new(), [0; BLOCK as usize]);
        for _ in 0..(self.end - self.position).min(MAX_EXTENSION) / BLOCK {
            self.block(&mut block)?;
            for byte in block {
                if byte != b'\n' {
                    line.push(byte);
                    continue;
                }
                numbers.push(number::<u64>(&std::mem::take(&mut line))?);
                if numbers[0].checked_mul(2) == Some(numbers.len() as u64 - 1) {
                    return Ok(numbers.split_off(1));
                }
            }
        }
        Err(bad_map())
    }
}

impl Entry {
    fn new(header: Header, size: u64) -> io::Result<Self> {
        let old = header.as_old();
        let id = |bytes, read: fn(&Header) -> io::Result<u64>| {
            u32::try_from(field(bytes, || read(&header))?).map_err(|_| bad_number())
        };
        Ok(Self {
            kind: header.entry_type(),
            path: header.path_bytes().into(),
            link: header.link_name_bytes().unwrap_or_default().into(),
            size,
            owner: (id(&old.uid, Header::uid)?, id(&old.gid, Header::gid)?),
            mode: field(&old.mode, || header.mode())? & 0o7777,
            modified: Timespec { tv_sec: field(&old.mtime, || header.mtime())? as i64, tv_nsec: 0 },
            xattrs: BTreeMap::new(),
            extents: None,
            header,
        })
    }

    /// Applies PAX records, each of the form `LENGTH KEY=VALUE\n`.
    fn extend(&mut self, mut records: &[u8]) -> io::Result<Sparse> {
        let mut sparse = Sparse::default();
        while !records.is_empty() {
            let (key, value) =
                next_record(&mut records).ok_or_else(|| invalid("a PAX record is malformed"))?;
            if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") {
                self.xattrs.insert(name.into(), value.into());
            }
            match key {
                _ if value.is_empty() => {}
                b"path" => self.path = value.into(),
                b"linkpath" => self.link = value.into(),
                b"size" => self.size = number(value)?,
                b"uid" => self.owner.0 = number(value)?,
                b"gid" => self.owner.1 = number(value)?,
                b"mtime" => self.modified = time(value)?,
                b"GNU.sparse.name" => sparse.name = Some(value.into()),
                b"GNU.sparse.size" | b"GNU.sparse.realsize" => sparse.size = Some(number(value)?),
                b"GNU.sparse.major" => sparse.has_map_in_content = value == b"1",
                b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes" => {
                    for part in value.split(|&byte| byte == b',') {
                        sparse.map.push(number(part)?);
                    }
                }
                _ => {}
            }
        }
        Ok(sparse)
    }
}

#[derive(Default)]
struct Sparse {
    name: Option<Vec<u8>>,
    size: Option<u64>,
    /// Offsets and lengths in turn.
    map: Vec<u64>,
    has_map_in_content: bool,
}

impl Sparse {
    fn add(&mut self, extents: &[GnuSparseHeader]) -> io::Result<()> {
        for extent in extents.iter().filter(|it| !it.is_empty()) {
            let numbers = extent.offset().and_then(|offset| Ok([offset, extent.length()?]));
            self.map.extend(numbers.map_err(|_| bad_map())?);
        }
        if self.map.len() as u64 * 12 > MAX_EXTENSION { Err(bad_map()) } else { Ok(()) }
    }

    /// They must be in order, lie within `size`, and add up to what is `stored`.
    fn extents(&self, size: u64, stored: u64) -> io::Result<Vec<(u64, u64)>> {
        let extents = Vec::from_iter(self.map.as_chunks().0.iter().map(|&[at, len]| (at, len)));
        let end = extents.iter().try_fold(0, |end, &(offset, length)| {
            offset.checked_add(length).filter(|_| offset >= end)
        });
        let fits = end.is_some_and(|end| end <= size)
            && extents.iter().map(|(_, length)| length).sum::<u64>() == stored;
        if fits { Ok(extents) } else { Err(bad_map()) }
    }
}

fn bad_map() -> io::Error {
    invalid("the map of a sparse file is malformed, or larger than 1 MiB")
}

fn bad_number() -> io::Error {
    invalid("a number in a header is malformed")
}

/// A blank field is 0.
fn field<T: Default>(bytes: &[u8], read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let is_blank = bytes.iter().all(|byte| matches!(byte, 0 | b' '));
    if is_blank { Ok(T::default()) } else { read().map_err(|_| bad_number()) }
}

fn number<T: std::str::FromStr>(text: &[u8]) -> io::Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(bad_number)
}

fn time(text: &[u8]) -> io::Result<Timespec> {
    let (seconds, fraction) = split(text, b'.').unwrap_or((text, b""));
    let nanos = Vec::from_iter(fraction.iter().chain(b"000000000").take(9).copied());
    Ok(Timespec { tv_sec: number(seconds)?, tv_nsec: number::<u32>(&nanos)? as _ })
}

fn next_record<'a>(records: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let record = records.split_off(..number::<usize>(split(records, b' ')?.0).ok()?)?;
    split(split(record, b' ')?.1.strip_suffix(b"\n")?, b'=')
}

fn split(text: &[u8], at: u8) -> Option<(&[u8], &[u8])> {
    text.iter().position(|&byte| byte == at).map(|index| (&text[..index], &text[index + 1..]))
}
