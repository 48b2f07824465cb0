//! Reads the config file into JSON values.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use podwright_core::{file::read_bounded, text};
use serde_json::{Map, Value};

const MAX_BYTES: u64 = 1 << 20;
const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";
const KIND: &str = "KubeletConfiguration";

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("cannot read the folder {0}, which --config-dir names")]
    DropIns(PathBuf, #[source] io::Error),
    #[error("cannot read the config file {path}, which {flag} names")]
    Read { path: PathBuf, flag: &'static str, source: io::Error },
    #[error("cannot use the config file {0}")]
    Parse(PathBuf, #[source] ParseError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ParseError {
    #[error("it is larger than 1 MiB")]
    TooLarge,
    #[error(transparent)]
    Encoding(#[from] text::NotUnicode),
    #[error(
        "line {line}, column {column} has {what} (U+{code:04X}); take it away, or use a plain space"
    )]
    Space { line: usize, column: usize, what: &'static str, code: u32 },
    #[error(transparent)]
    Yaml(#[from] Box<serde_saphyr::Error>),
    #[error("it must have `kind: {0}` and `apiVersion: {1}`")]
    Kind(&'static str, &'static str),
    #[error("it holds more than one {0}; keep one")]
    Repeated(&'static str),
    #[error("it must have `apiVersion: {0}`")]
    Version(&'static str),
}

/// The keys of the config file, with those of each `*.conf` under `drop_ins` laid over them.
/// Between the two, the file gets its `defaults`.
pub(super) fn read_all(
    file: Option<&Path>,
    defaults: fn(&mut Map<String, Value>),
    drop_ins: Option<&Path>,
) -> Result<Map<String, Value>, FileError> {
    let mut keys = file.map(|file| read(file, "--config")).transpose()?.unwrap_or_default();
    defaults(&mut keys);
    let Some(folder) = drop_ins else { return Ok(keys) };
    let mut files = Vec::new();
    find_drop_ins(folder, &mut files).map_err(|it| FileError::DropIns(folder.into(), it))?;
    files.sort();
    for file in files {
        merge(&mut keys, read(&file, "--config-dir")?);
    }
    Ok(keys)
}

/// Links to folders are not followed, so this ends.
fn find_drop_ins(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
        if kind.is_dir() {
            find_drop_ins(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "conf") {
            found.push(path);
        }
    }
    Ok(())
}

/// A JSON merge patch: maps are merged, `null` unsets, and all else replaces.
fn merge(keys: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        match (keys.remove(&key), value) {
            (_, Value::Null) => {}
            (old, Value::Object(new)) => {
                let mut merged = if let Some(Value::Object(old)) = old { old } else { Map::new() };
                merge(&mut merged, new);
                keys.insert(key, merged.into());
            }
            (_, value) => drop(keys.insert(key, value)),
        }
    }
}

fn read(path: &Path, flag: &'static str) -> Result<Map<String, Value>, FileError> {
    read_kind(path, flag, KIND, &[API_VERSION])
}

/// The keys of the one document of this kind in the file that `flag` names.
pub(super) fn read_kind(
    path: &Path,
    flag: &'static str,
    kind: &'static str,
    versions: &[&'static str],
) -> Result<Map<String, Value>, FileError> {
    let parsed = match read_bounded(path, MAX_BYTES) {
        Ok(bytes) => parse_kind(&bytes, kind, versions),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(ParseError::TooLarge),
        Err(source) => return Err(FileError::Read { path: path.into(), flag, source }),
    };
    parsed.map_err(|error| FileError::Parse(path.into(), error))
}

/// Reads a config file with this content. The error is the line that a user would see.
#[cfg(test)]
pub(super) fn parse(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read(file.path(), "--config").map_err(|error| podwright_core::error::chain(&error))
}

fn parse_kind(
    bytes: &[u8],
    kind: &'static str,
    versions: &[&'static str],
) -> Result<Map<String, Value>, ParseError> {
    let text = text::decode(bytes)?;
    require_plain_spaces(&text)?;
    let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
    let documents: Vec<Value> =
        serde_saphyr::from_str_multiple_with_options(&text, options).map_err(Box::new)?;
    let mut configurations = documents.into_iter().filter(|document| document["kind"] == kind);
    let Some(Value::Object(mut keys)) = configurations.next() else {
        return Err(ParseError::Kind(kind, versions[0]));
    };
    if configurations.next().is_some() {
        return Err(ParseError::Repeated(kind));
    }
    keys.remove("kind");
    let is_known = |given: &Value| versions.iter().any(|it| given == it);
    keys.remove("apiVersion").filter(is_known).ok_or(ParseError::Version(versions[0]))?;
    Ok(keys)
}

/// Text that is pasted from a web page has spaces which YAML takes for a part of a key or a value.
fn require_plain_spaces(text: &str) -> Result<(), ParseError> {
    for (line, number) in text.lines().zip(1..) {
        let mut quote = None;
        for (c, column) in line.chars().zip(1..) {
            let is_invisible = matches!(c, '\u{200B}'..='\u{200D}' | '\u{2060}' | '\u{FEFF}');
            match (quote, c) {
                (None, '#') => break,
                (None, '"' | '\'') => quote = Some(c),
                (Some(open), _) if c == open => quote = None,
                (None, _) if is_invisible || (c.is_whitespace() && !c.is_ascii()) => {
                    let what = if c == '\u{A0}' { "a no-break space" } else { "an unusual space" };
                    return Err(ParseError::Space { line: number, column, what, code: c.into() });
                }
                _ => {}
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn drop_ins_are_merged_in_order_of_name() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("d/20")).unwrap();
        for (name, keys) in [
            ("main", "a: 1\nb: 1\nlist: [1, 2]\nmap: {x: 1, y: 1, z: 1}"),
            ("d/30.conf", "b: 3"),
            ("d/20/x.conf", "b: 2\nlist: [3]\nmap: {y: 2, z: null}"),
            ("d/10.conf", "list: [0]\nnew: {x: null}"),
            ("d/40.conf.bak", "a: 4"),
        ] {
            let text = format!("apiVersion: {API_VERSION}\nkind: {KIND}\n{keys}");
            fs::write(folder.path().join(name), text).unwrap();
        }
        let [main, drop_ins] = ["main", "d"].map(|name| folder.path().join(name));
        let read = || read_all(Some(&main), |_| {}, Some(&drop_ins));
        let expected = json!({"a": 1, "b": 3, "list": [3], "map": {"x": 1, "y": 2}, "new": {}});
        assert_eq!(json!(read().unwrap()), expected);

        fs::write(folder.path().join("d/50.conf"), "a: 5").unwrap();
        let error = podwright_core::error::chain(&read().unwrap_err());
        assert!(error.contains("50.conf") && error.contains(KIND), "{error}");
    }
}
