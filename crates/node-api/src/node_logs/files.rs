//! The files below the folder of logs, and nothing else.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::fd::AsFd,
    path::Path,
};

use futures_util::{Stream, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use podwright_host::mount::fd_path;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use tokio::task::spawn_blocking;

use crate::reply::Problem;

const PIECE: u64 = 64 << 10;
const MAX_ENTRIES: usize = 10_000;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

pub(super) enum Found {
    File(File),
    /// Its entries in order, with a slash after each folder.
    Folder(Vec<String>),
}

/// Blocks.
pub(super) fn find(folder: &Path, path: &str) -> Result<Found, Problem> {
    if path.split('/').any(|name| name == "..") || path.contains('\0') {
        return Err(Problem::bad_request("invalid URL path"));
    }
    // One answer for all, so that a link does not tell what exists outside.
    let absent = |_| Problem::not_found(format!("{path:?} is not a log in {}", folder.display()));
    match open(folder, path.trim_start_matches('/')).map_err(absent)? {
        Found::Folder(names) if names.len() > MAX_ENTRIES => {
            Err(Problem::internal(format!("the folder has over {MAX_ENTRIES} entries")))
        }
        found => Ok(found),
    }
}

/// Pods may write here, so a link counts only if it ends inside, as those in `containers` do. The
/// kernel is asked where the open handle is, which leaves no moment in which to swap a link.
fn open(folder: &Path, path: &str) -> io::Result<Found> {
    let (folder, flags) = (folder.canonicalize()?, OFlags::PATH | OFlags::CLOEXEC);
    let handle =
        openat2(CWD, folder.join(path), flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?;
    let pinned = fd_path(handle.as_fd());
    if !fs::read_link(&pinned)?.starts_with(&folder) {
        return Err(ErrorKind::NotFound.into());
    }
    // Opening a pipe would hang, and opening a device may do anything.
    if fs::metadata(&pinned)?.is_file() {
        return File::open(&pinned).map(Found::File);
    }
    let name = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let end = if entry.file_type()?.is_dir() { "/" } else { "" };
        Ok(format!("{}{end}", entry.file_name().display()))
    };
    let entries = fs::read_dir(&pinned)?.take(MAX_ENTRIES + 1);
    let mut names = entries.map(name).collect::<io::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(Found::Folder(names))
}

/// Each is read when the client has taken the one before.
pub(super) fn pieces(file: File) -> impl Stream<Item = io::Result<Vec<u8>>> {
    stream::try_unfold(file, async |file| {
        let read = move || {
            let mut piece = Vec::with_capacity(PIECE as usize);
            let length = (&file).take(PIECE).read_to_end(&mut piece)?;
            Ok((length > 0).then_some((piece, file)))
        };
        spawn_blocking(read).await?
    })
}

/// The page of a folder, in the form that scripts know from the kubelet.
pub(super) fn index(path: &str, names: &[String]) -> String {
    // Without a final slash, links start from the folder above.
    let base = match path.rsplit('/').next() {
        _ if path.is_empty() => "logs/".into(),
        Some("") | None => String::new(),
        Some(name) => format!("{name}/"),
    };
    let links = names.iter().map(|name| {
        let target = utf8_percent_encode(&[&base, name.as_str()].concat(), ESCAPED).to_string();
        let shown = name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        format!("<a href=\"{target}\">{}</a>\n", shown.replace(char::is_control, "\u{fffd}"))
    });
    format!("<!doctype html>\n<pre>\n{}</pre>\n", String::from_iter(links))
}
