//! Finding the hooks in a folder. It all blocks.

use std::{
    fs,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// Data that often lies beside hooks. A ConfigMap gives all its files the same mode.
const NOT_HOOKS: [&str; 4] = ["json", "md", "txt", "yaml"];
const MAX_DEPTH: usize = 16;

#[derive(Debug, thiserror::Error)]
pub(super) enum FindError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, #[source] io::Error),
    #[error("{0} is over {MAX_DEPTH} folders deep")]
    TooDeep(PathBuf),
}

/// The executable files under `folder`, relative to it, in the order of their bytes.
pub(super) fn find(folder: &Path) -> Result<Vec<PathBuf>, FindError> {
    let mut found = Vec::new();
    walk(folder, Path::new(""), &mut found)?;
    found.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(found)
}

fn walk(root: &Path, folder: &Path, found: &mut Vec<PathBuf>) -> Result<(), FindError> {
    let unreadable = |path: &Path, error| FindError::Unreadable(path.into(), error);
    let whole = root.join(folder);
    if folder.iter().count() > MAX_DEPTH {
        return Err(FindError::TooDeep(whole));
    }
    for entry in fs::read_dir(&whole).map_err(|error| unreadable(&whole, error))? {
        let entry = entry.map_err(|error| unreadable(&whole, error))?;
        let name = entry.file_name();
        let is_data =
            Path::new(&name).extension().is_some_and(|it| NOT_HOOKS.iter().any(|x| it == *x));
        if name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        // Links are followed: a ConfigMap's files are links into a hidden folder.
        let (path, relative) = (entry.path(), folder.join(&name));
        let metadata = fs::metadata(&path).map_err(|error| unreadable(&path, error))?;
        if metadata.is_dir() && name != "lib" {
            walk(root, &relative, found)?;
        } else if metadata.is_file() && !is_data {
            if metadata.permissions().mode() & 0o111 == 0 {
                tracing::warn!("{path:?} is not executable, so it is not a hook");
            } else {
                found.push(relative);
            }
        }
    }
    Ok(())
}

/// What keeps the kernel from running a script. Its own errors name none of these.
pub(super) fn diagnose(script: &Path) -> Option<&'static str> {
    let mut start = Vec::new();
    fs::File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    match start.split(|byte| *byte == b'\n').next()? {
        [0xEF, 0xBB, 0xBF, ..] => Some("it begins with a byte-order mark; save it without one"),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [b'#', 0, ..] => {
            Some("it is UTF-16; save it as UTF-8")
        }
        line @ [b'#', b'!', ..] => {
            line.contains(&b'\r').then_some("its lines end in CR or CRLF; save it with LF")
        }
        [0x7F, b'E', b'L', b'F', ..] => None,
        _ => Some("its first line is not #! and an interpreter"),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn write(root: &Path, name: &str, mode: u32) {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "").unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn hooks_are_the_visible_executables_outside_lib() {
        let root = tempfile::tempdir().unwrap();
        for name in ["b", "a/z.sh", "a-1.py", "lib/x", "a/lib/x", ".x", ".git/x", "x.yaml", "x.md"]
        {
            write(root.path(), name, 0o755);
        }
        write(root.path(), "functions.sh", 0o644);
        assert_eq!(find(root.path()).unwrap(), ["a-1.py", "a/z.sh", "b"].map(PathBuf::from));
    }

    #[test]
    fn a_config_map_gives_each_hook_once() {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), "..2026/hook", 0o555);
        write(root.path(), "..2026/more/hook", 0o555);
        for (target, link) in
            [("..2026", "..data"), ("..data/hook", "hook"), ("..data/more", "more")]
        {
            symlink(target, root.path().join(link)).unwrap();
        }
        assert_eq!(find(root.path()).unwrap(), ["hook", "more/hook"].map(PathBuf::from));
    }

    #[test]
    fn a_loop_of_links_and_a_missing_folder_are_named() {
        let root = tempfile::tempdir().unwrap();
        assert!(find(&root.path().join("absent")).unwrap_err().to_string().contains("absent"));
        symlink(".", root.path().join("again")).unwrap();
        assert!(find(root.path()).unwrap_err().to_string().contains("folders deep"));
    }

    #[test]
    fn what_an_editor_did_to_a_script_is_named() {
        let script = tempfile::NamedTempFile::new().unwrap();
        let diagnosis_of = |text: &[u8]| {
            fs::write(&script, text).unwrap();
            diagnose(script.path()).unwrap_or("none")
        };
        assert_eq!(diagnosis_of(b"#!/bin/sh\nprintf '\r'\n"), "none");
        assert!(diagnosis_of(b"#!/bin/sh\r\n").contains("CRLF"));
        assert!(diagnosis_of(b"\xef\xbb\xbf#!/bin/sh\n").contains("byte-order mark"));
        assert!(diagnosis_of(b"\xff\xfe#\0!\0").contains("UTF-16"));
        assert!(diagnosis_of(b"\n#!/bin/sh\n").contains("first line"));
    }
}
