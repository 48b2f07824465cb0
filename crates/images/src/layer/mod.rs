//! Unpacks one layer from a stream. It all blocks.

mod attributes;
mod budget;
mod lower;
mod paths;
mod tar;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

pub(crate) use self::{paths::clean, tar::Reader, tree::Tree};
pub(crate) use budget::Budget;
use flate2::bufread::MultiGzDecoder;
use ring::digest::Context;

/// Large enough for few writes, and small enough to stay in the processor's cache.
pub(crate) const BUFFER: usize = 256 << 10;

/// Unpacks into a new folder, and gives `hasher` all that the stream decompresses to.
pub(crate) fn unpack(
    stream: impl BufRead,
    into: &Path,
    rootless: bool,
    budget: &Budget,
    hasher: &mut Context,
) -> io::Result<Tree> {
    let metered = Metered { stream: decompress(stream)?, hasher, budget };
    let mut stream = BufReader::with_capacity(BUFFER, metered);
    let mut tree = Tree::create(into, rootless)?;
    tree.fill(&mut Reader::new(&mut stream), budget)?;
    io::copy(&mut stream, &mut io::sink())?;
    Ok(tree)
}

/// Goes by the first bytes, since many images state the wrong media type.
pub(crate) fn decompress<'a>(mut stream: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    (&mut stream).take(4).read_to_end(&mut magic)?;
    let stream = Cursor::new(magic.clone()).chain(stream);
    Ok(match magic[..] {
        [0x1f, 0x8b, 8, _] => Box::new(MultiGzDecoder::new(stream)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::with_buffer(stream)?)
        }
        [0xfd, b'7', b'z', b'X'] => {
            return Err(tar::invalid("xz is not supported: use gzip or zstd"));
        }
        _ => Box::new(stream),
    })
}

struct Metered<'a, R> {
    stream: R,
    hasher: &'a mut Context,
    budget: &'a Budget,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.budget.spend(count as u64)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
