//! The configuration of image credential provider plugins.

use std::{
    fs, io,
    path::{self, Path, PathBuf},
    time::Duration,
};

use nix::unistd::{AccessFlags, access};
use pod_manager::{CredentialProvider, TokenAttributes};
use podwright_core::error::chain;
use serde_json::Value;

use super::{
    file,
    gates::{Gates, PROVIDER_TOKENS},
    keys::Keys,
};
use crate::flags::Flags;

const CONFIG: &str = "--image-credential-provider-config";
const BIN_DIR: &str = "--image-credential-provider-bin-dir";
const KIND: &str = "CredentialProviderConfig";
const FILE_VERSIONS: &[&str] = &[
    "kubelet.config.k8s.io/v1",
    "kubelet.config.k8s.io/v1beta1",
    "kubelet.config.k8s.io/v1alpha1",
];
const PLUGIN_VERSIONS: &[&str] = &[
    "credentialprovider.kubelet.k8s.io/v1",
    "credentialprovider.kubelet.k8s.io/v1beta1",
    "credentialprovider.kubelet.k8s.io/v1alpha1",
];

#[derive(Debug, thiserror::Error)]
enum ListError {
    #[error("cannot read {0}")]
    Folder(PathBuf, #[source] io::Error),
    #[error(transparent)]
    File(#[from] file::FileError),
    #[error("{0} must have a list under `providers`, and no other key")]
    NoList(PathBuf),
    #[error("{0} names no provider; add one, or remove the flag")]
    Empty(PathBuf),
}

pub(super) fn read(keys: &mut Keys, flags: &Flags, gates: &Gates) -> Vec<CredentialProvider> {
    let absolute = |flag: &Option<PathBuf>| path::absolute(flag.as_ref()?).ok();
    let config = absolute(&flags.image_credential_provider_config);
    let (config, bin_dir) = match (config, absolute(&flags.image_credential_provider_bin_dir)) {
        (Some(config), Some(bin_dir)) => (config, bin_dir),
        (None, None) => return Vec::new(),
        _ => {
            keys.problem(&format!("{CONFIG} and {BIN_DIR}"), "set both or neither");
            return Vec::new();
        }
    };
    let entries = entries(&config).inspect_err(|error| keys.problem(CONFIG, &chain(error)));
    let mut providers = Vec::<CredentialProvider>::new();
    for (place, entry) in entries.unwrap_or_default() {
        let fields = entry.as_object().cloned().unwrap_or_default();
        let mut own = Keys::new(fields, PathBuf::new(), Vec::new());
        if own.peek("tokenAttributes").is_some() && !gates.is_on(PROVIDER_TOKENS) {
            own.problem("tokenAttributes", &PROVIDER_TOKENS.is_needed());
        }
        let provider = provider(&mut own, &bin_dir);
        if providers.iter().any(|other| other.program == provider.program) {
            own.problem("name", "another provider has it too");
        }
        providers.push(provider);
        keys.problems.extend(own.problems.iter().map(|problem| format!("{place}.{problem}")));
    }
    providers
}

/// Each provider in the file, or in the folder's files, and where it stands.
fn entries(config: &Path) -> Result<Vec<(String, Value)>, ListError> {
    let mut files = vec![config.to_owned()];
    if config.is_dir() {
        let listed = fs::read_dir(config).and_then(|all| all.map(|it| Ok(it?.path())).collect());
        files = listed.map_err(|error| ListError::Folder(config.into(), error))?;
        let is_config = |end: &str| matches!(end, "json" | "yaml" | "yml");
        files.retain(|it| {
            !it.is_dir() && it.extension().and_then(|it| it.to_str()).is_some_and(is_config)
        });
        files.sort();
    }
    let mut entries = Vec::new();
    for path in files {
        let mut keys = file::read_kind(&path, CONFIG, KIND, FILE_VERSIONS)?;
        let list = keys.remove("providers").unwrap_or_default();
        let list = list.as_array().filter(|_| keys.is_empty());
        let list = list.ok_or_else(|| ListError::NoList(path.clone()))?;
        let place = |index| format!("{}: providers[{index}]", path.display());
        entries.extend(list.iter().enumerate().map(|(index, it)| (place(index), it.clone())));
    }
    if entries.is_empty() { Err(ListError::Empty(config.into())) } else { Ok(entries) }
}

fn provider(keys: &mut Keys, bin_dir: &Path) -> CredentialProvider {
    require(keys, &["name", "apiVersion", "matchImages", "defaultCacheDuration"]);
    let name = keys.text("name").unwrap_or_default();
    let mut provider = CredentialProvider::new(bin_dir.join(&name));
    let program = &provider.program;
    if name.contains(['/', ' ']) {
        keys.problem("name", &format!("{name:?} is not the name of a file in {BIN_DIR}"));
    } else if !(name.is_empty() || program.is_file() && access(program, AccessFlags::X_OK).is_ok())
    {
        keys.problem(
            "name",
            &format!("{program:?} is not a program; install it, or check {BIN_DIR}"),
        );
    }
    provider.api_version = keys.choice("apiVersion", PLUGIN_VERSIONS).unwrap_or_default().into();
    provider.match_images = texts(keys, "matchImages");
    let duration = keys
        .duration("defaultCacheDuration", Duration::ZERO..=Duration::from_secs(u32::MAX.into()));
    provider.default_cache_duration = duration.unwrap_or_default();
    provider.args = texts(keys, "args");
    provider.env = secret_list(keys, "env", "{name: TEXT, value: TEXT}", |item| {
        let name = item["name"].as_str().filter(|it| !it.is_empty() && !it.contains('='))?;
        let value = if item["value"].is_null() { "" } else { item["value"].as_str()? };
        Some((name.into(), value.into()))
    });
    if keys.unread.get("tokenAttributes").is_some_and(Value::is_object) {
        provider.token = Some(token_attributes(keys));
        if provider.api_version != PLUGIN_VERSIONS[0] {
            keys.problem(
                "tokenAttributes",
                &format!("it needs apiVersion: {}", PLUGIN_VERSIONS[0]),
            );
        }
    }
    for (key, value) in std::mem::take(&mut keys.unread) {
        let unknown = match value {
            Value::Object(rest) => rest.keys().map(|field| format!("{key}.{field}")).collect(),
            Value::Null => Vec::new(),
            _ => vec![key],
        };
        unknown.iter().for_each(|key| keys.problem(key, "no such setting; check its spelling"));
    }
    provider
}

fn token_attributes(keys: &mut Keys) -> TokenAttributes {
    let key = |field| format!("tokenAttributes.{field}");
    require(keys, &["serviceAccountTokenAudience", "cacheType", "requireServiceAccount"].map(key));
    let audience = keys.text(&key("serviceAccountTokenAudience"));
    let mut token = TokenAttributes::new(audience.unwrap_or_default());
    token.is_cached_per_token =
        keys.choice(&key("cacheType"), &["Token", "ServiceAccount"]) == Some("Token");
    token.requires_account = keys.boolean(&key("requireServiceAccount")).unwrap_or(true);
    token.required_annotations = texts(keys, &key("requiredServiceAccountAnnotationKeys"));
    token.optional_annotations = texts(keys, &key("optionalServiceAccountAnnotationKeys"));
    if !token.requires_account && !token.required_annotations.is_empty() {
        keys.problem(&key("requireServiceAccount"), "it must be true if annotations are required");
    }
    token
}

fn require(keys: &mut Keys, names: &[impl AsRef<str>]) {
    let is_empty = |value: &Value| value == "" || value.as_array().is_some_and(Vec::is_empty);
    for key in names.iter().map(AsRef::as_ref) {
        if keys.peek(key).is_none_or(is_empty) {
            keys.problem(key, "it is missing");
        }
    }
}

fn texts(keys: &mut Keys, key: &str) -> Vec<String> {
    secret_list(keys, key, "texts", |item| item.as_str().map(String::from))
}

/// A problem quotes nothing of it, since arguments and variables may hold secrets.
fn secret_list<T>(keys: &mut Keys, key: &str, of: &str, parse: fn(&Value) -> Option<T>) -> Vec<T> {
    let Some(value) = keys.take(key) else { return Vec::new() };
    let parsed: Option<Vec<_>> =
        value.as_array().and_then(|items| items.iter().map(parse).collect());
    if parsed.is_none() {
        keys.problem(key, &format!("it must be a list of {of}; put numbers in quotes"));
    }
    parsed.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "name: sh, apiVersion: credentialprovider.kubelet.k8s.io/v1, \
                        matchImages: ['*.example'], defaultCacheDuration: 12h";

    /// Reads a folder with these files, each of one provider.
    fn load(files: &[(&str, &str)]) -> (Vec<CredentialProvider>, Vec<String>) {
        let folder = tempfile::tempdir().unwrap();
        for (name, fields) in files {
            let text = format!(
                "kind: {KIND}\napiVersion: {}\nproviders: [{{{fields}}}]",
                FILE_VERSIONS[0]
            );
            fs::write(folder.path().join(name), text).unwrap();
        }
        let flags = Flags {
            image_credential_provider_config: Some(folder.path().into()),
            image_credential_provider_bin_dir: Some("/bin".into()),
            ..Flags::default()
        };
        let mut keys = Keys::new(Default::default(), PathBuf::new(), Vec::new());
        (read(&mut keys, &flags, &Gates::default()), keys.problems)
    }

    #[test]
    fn the_files_of_a_folder_are_read_in_order() {
        let full = GOOD.replace("name: sh", "name: cat")
            + ", args: [get], env: [{name: A, value: b}], tokenAttributes: \
               {serviceAccountTokenAudience: r, cacheType: Token, requireServiceAccount: false}";
        let (providers, problems) = load(&[("b.yml", GOOD), ("a.yaml", &full), ("c.bak", "")]);
        assert_eq!(problems, [""; 0]);
        let [first, second] = &providers[..] else { panic!("{providers:?}") };
        assert_eq!(
            (&first.args[..], &first.env[..]),
            (&["get".into()][..], &[("A".into(), "b".into())][..])
        );
        assert!(
            first.token.as_ref().is_some_and(|it| it.is_cached_per_token && !it.requires_account)
        );
        assert_eq!(second.program, Path::new("/bin/sh"));
        assert_eq!(second.default_cache_duration.as_secs(), 12 * 3600);
    }

    #[test]
    fn each_mistake_is_named_and_no_value_of_a_variable_is() {
        for (fields, expected) in [
            (GOOD.replace("name: sh", "name: ../bin/sh"), "[0].name: \"../bin/sh\" is not"),
            (GOOD.replace("name: sh", "name: .."), "is not a program"),
            (GOOD.replace("name: sh", "name: absent"), "is not a program"),
            (GOOD.replace("'*.example'", ""), "[0].matchImages: it is missing"),
            (GOOD.replace("/v1", "/v2"), "[0].apiVersion"),
            (GOOD.replace("12h", "-1h"), "[0].defaultCacheDuration"),
            (format!("{GOOD}, env: {{KEY: hunter2}}"), "[0].env"),
            (format!("{GOOD}, args: [hunter2, 3]"), "[0].args"),
            (format!("{GOOD}, envs: [hunter2]"), "[0].envs: no such setting"),
            (format!("{GOOD}, args: [\"hunter2]"), "line"),
            (format!("{GOOD}, tokenAttributes: {{}}"), "tokenAttributes.cacheType: it is missing"),
        ] {
            let problems = load(&[("a.yaml", &fields)]).1.join("\n");
            assert!(problems.contains(expected) && !problems.contains("hunter2"), "{problems}");
        }
        assert!(load(&[("a.yaml", GOOD), ("b.yaml", GOOD)]).1[0].contains("another provider"));
        assert!(load(&[]).1[0].contains("names no provider"));
    }
}
