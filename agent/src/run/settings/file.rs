//! Reads the config file into JSON values.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

const MAX_BYTES: u64 = 1 << 20;
const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";
const KIND: &str = "KubeletConfiguration";

pub(super) fn read(path: &Path) -> Result<Map<String, Value>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| {
            format!("cannot read the config file {}, which --config names", path.display())
        })?;
    parse(&bytes).with_context(|| format!("cannot use the config file {}", path.display()))
}

/// The keys of the one KubeletConfiguration among the file's documents.
pub(super) fn parse(bytes: &[u8]) -> Result<Map<String, Value>> {
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
    let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
    let documents: Vec<Value> =
        serde_saphyr::from_str_multiple_with_options(&pod_source::text::decode(bytes)?, options)?;
    let mut configurations = documents.into_iter().filter(|document| document["kind"] == KIND);
    let Some(Value::Object(mut keys)) = configurations.next() else {
        bail!("it must have `kind: {KIND}` and `apiVersion: {API_VERSION}`");
    };
    ensure!(configurations.next().is_none(), "it holds more than one {KIND}; keep one");
    keys.remove("kind");
    ensure!(
        keys.remove("apiVersion").is_some_and(|version| version == API_VERSION),
        "it must have `apiVersion: {API_VERSION}`"
    );
    Ok(keys)
}
