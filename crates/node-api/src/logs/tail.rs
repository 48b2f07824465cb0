//! Where the last lines of a log begin. The parts of a long line count as one. It all blocks.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
};

use pod_manager::rotated::{Opened, Part};

use super::{
    backlog::{Backlog, CHUNK},
    decode::{Header, MAX_HEADER},
};

/// A search backwards, from the newest file to the oldest.
pub(super) struct Tail {
    /// How many more ends of lines to pass.
    lines: u64,
    /// No record has been seen yet. The log's last one ends a line, even if it is partial.
    is_at_end: bool,
}

impl Tail {
    pub(super) fn new(lines: u64) -> Self {
        Self { lines, is_at_end: true }
    }

    /// The offset at which the lines begin, or `None` if that is before this file.
    pub(super) fn in_file(&mut self, file: &File, len: u64) -> io::Result<Option<u64>> {
        let mut buffer = vec![0; CHUNK + MAX_HEADER];
        let (mut chunk_end, mut record_end) = (len, len);
        while chunk_end > 0 {
            let chunk_start = chunk_end.saturating_sub(CHUNK as u64);
            // Reading past the chunk gives the header of a record that begins at its very end.
            let size = ((chunk_end + MAX_HEADER as u64).min(len) - chunk_start) as usize;
            file.read_exact_at(&mut buffer[..size], chunk_start)?;
            let breaks = memchr::memrchr_iter(b'\n', &buffer[..(chunk_end - chunk_start) as usize]);
            let starts = breaks.map(|at| at + 1).chain((chunk_start == 0).then_some(0));
            for start in starts.filter(|start| *start < size) {
                if std::mem::take(&mut self.is_at_end) || is_full(&buffer[start..size]) {
                    if self.lines == 0 {
                        return Ok(Some(record_end));
                    }
                    self.lines -= 1;
                }
                record_end = chunk_start + start as u64;
            }
            chunk_end = chunk_start;
        }
        Ok(None)
    }

    /// The rest of the lines, from the parts before the file that was searched.
    pub(super) fn in_parts(mut self, parts: Vec<Part>) -> io::Result<Backlog> {
        let mut backlog = Backlog::default();
        for part in parts.into_iter().rev() {
            backlog.reading = self.in_part(&part)?;
            if backlog.reading.is_some() {
                break;
            }
            backlog.parts.push_front(part);
        }
        Ok(backlog)
    }

    /// The part from where the lines begin, if they do in it.
    fn in_part(&mut self, part: &Part) -> io::Result<Option<Box<dyn Read + Send>>> {
        let compressed = match part.open()? {
            None => return Ok(None),
            Some(Opened::Plain(mut file)) => {
                let len = file.metadata()?.len();
                let Some(offset) = self.in_file(&file, len)? else { return Ok(None) };
                file.seek(SeekFrom::Start(offset))?;
                return Ok(Some(Box::new(file)));
            }
            Some(compressed) => compressed,
        };
        // It cannot be read backwards, so its lines are counted first.
        let (mut reader, mut count, mut last) = (BufReader::new(compressed), 0, None);
        while let Some(is_full) = skip_record(&mut reader)? {
            count += u64::from(is_full);
            last = Some(is_full);
        }
        count += u64::from(self.is_at_end && last == Some(false));
        self.is_at_end &= last.is_none();
        if count <= self.lines {
            self.lines -= count;
            return Ok(None);
        }
        let Some(mut reader) = part.open()?.map(BufReader::new) else { return Ok(None) };
        let mut unwanted = count - self.lines;
        while unwanted > 0
            && let Some(is_full) = skip_record(&mut reader)?
        {
            unwanted -= u64::from(is_full);
        }
        Ok(Some(Box::new(reader)))
    }
}

fn is_full(record: &[u8]) -> bool {
    Header::parse(record).is_some_and(|header| !header.is_partial)
}

/// Whether the record ended a line, if there was one.
fn skip_record(reader: &mut impl BufRead) -> io::Result<Option<bool>> {
    let mut header = Vec::with_capacity(MAX_HEADER);
    if reader.take(MAX_HEADER as u64).read_until(b'\n', &mut header)? == 0 {
        return Ok(None);
    }
    if !header.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
    }
    Ok(Some(is_full(&header)))
}
