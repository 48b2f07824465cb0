//! A stream's headers. All those that one end of a connection sends are one zlib stream.

use flate2::{Decompress, FlushDecompress};

/// Kubernetes sends fewer than 100 bytes.
const MAX_INFLATED: usize = 4 << 10;
/// The flag in zlib's header which says that a dictionary's checksum follows.
const HAS_DICTIONARY: u8 = 0x20;

/// As the specification of SPDY/3 gives it.
pub(in crate::session) const DICTIONARY: &[u8] = b"\
    \0\0\0\x07options\0\0\0\x04head\0\0\0\x04post\0\0\0\x03put\0\0\0\x06delete\0\0\0\x05trace\
    \0\0\0\x06accept\0\0\0\x0eaccept-charset\0\0\0\x0faccept-encoding\0\0\0\x0faccept-language\
    \0\0\0\x0daccept-ranges\0\0\0\x03age\0\0\0\x05allow\0\0\0\x0dauthorization\
    \0\0\0\x0dcache-control\0\0\0\x0aconnection\0\0\0\x0ccontent-base\0\0\0\x10content-encoding\
    \0\0\0\x10content-language\0\0\0\x0econtent-length\0\0\0\x10content-location\
    \0\0\0\x0bcontent-md5\0\0\0\x0dcontent-range\0\0\0\x0ccontent-type\0\0\0\x04date\0\0\0\x04etag\
    \0\0\0\x06expect\0\0\0\x07expires\0\0\0\x04from\0\0\0\x04host\0\0\0\x08if-match\
    \0\0\0\x11if-modified-since\0\0\0\x0dif-none-match\0\0\0\x08if-range\
    \0\0\0\x13if-unmodified-since\0\0\0\x0dlast-modified\0\0\0\x08location\0\0\0\x0cmax-forwards\
    \0\0\0\x06pragma\0\0\0\x12proxy-authenticate\0\0\0\x13proxy-authorization\0\0\0\x05range\
    \0\0\0\x07referer\0\0\0\x0bretry-after\0\0\0\x06server\0\0\0\x02te\0\0\0\x07trailer\
    \0\0\0\x11transfer-encoding\0\0\0\x07upgrade\0\0\0\x0auser-agent\0\0\0\x04vary\0\0\0\x03via\
    \0\0\0\x07warning\0\0\0\x10www-authenticate\0\0\0\x06method\0\0\0\x03get\0\0\0\x06status\
    \0\0\0\x06200 OK\0\0\0\x07version\0\0\0\x08HTTP/1.1\0\0\0\x03url\0\0\0\x06public\
    \0\0\0\x0aset-cookie\0\0\0\x0akeep-alive\0\0\0\x06origin100101201202205206300302303304\
    305306307402405406407408409410411412413414415416417502504505203 Non-Authoritative \
    Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden404 \
    Not Found500 Internal Server Error501 Not Implemented503 Service UnavailableJan Feb Mar Apr \
    May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,\
    text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,\
    text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,\
    enq=0.";

/// Names and values, each after its length.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::session) struct Headers(Vec<u8>);

impl Headers {
    pub(in crate::session) fn get(&self, name: &str) -> Option<&str> {
        let mut rest = self.0.get(4..)?;
        let mut text = || {
            let (length, after) = rest.split_first_chunk()?;
            let (text, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            rest = after;
            Some(text)
        };
        loop {
            let (key, value) = (text()?, text()?);
            if key.eq_ignore_ascii_case(name.as_bytes()) {
                return str::from_utf8(value).ok();
            }
        }
    }
}

/// It takes no memory until the first block.
#[derive(Default)]
pub(super) struct Inflater(Option<Decompress>);

impl Inflater {
    /// `None` if the block is damaged or too large. No later one can be read then.
    pub(super) fn inflate(&mut self, mut block: &[u8]) -> Option<Headers> {
        let zlib = match &mut self.0 {
            Some(zlib) => zlib,
            None => {
                block = block.get(if block.get(1)? & HAS_DICTIONARY == 0 { 2 } else { 6 }..)?;
                let mut zlib = Decompress::new(false);
                zlib.set_dictionary(DICTIONARY).ok()?;
                self.0.insert(zlib)
            }
        };
        let mut plain = Vec::with_capacity(MAX_INFLATED + 1);
        zlib.decompress_vec(block, &mut plain, FlushDecompress::Sync).ok()?;
        (plain.len() <= MAX_INFLATED).then_some(Headers(plain))
    }
}

/// A block of short headers. Stored blocks need neither a compressor nor the dictionary.
pub(super) fn store(headers: &[(&str, &str)], is_first: bool) -> Vec<u8> {
    let mut stored = if is_first { vec![0x78, 0x01] } else { Vec::new() };
    // An empty one flushes.
    for block in [&encode(headers)[..], &[]] {
        let length = block.len() as u16;
        stored.extend([&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), block].concat());
    }
    stored
}

pub(in crate::session) fn encode(headers: &[(&str, &str)]) -> Vec<u8> {
    let mut plain = (headers.len() as u32).to_be_bytes().to_vec();
    for text in headers.iter().flat_map(|(name, value)| [name, value]) {
        plain.extend((text.len() as u32).to_be_bytes());
        plain.extend(text.bytes());
    }
    plain
}
