//! What the files of a configMap, secret, downwardAPI or projected volume hold.

use std::{
    any::Any,
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{
    DownwardAPIVolumeFile, KeyToPath, Pod, ServiceAccountTokenProjection, Volume, VolumeProjection,
};
use podwright_core::pod::{items, text};

use super::{
    Volumes,
    atomic::{File, Payload},
    identity::{fs_group, fs_user},
    paths::Plugin,
};
use crate::{
    Config,
    env::downward,
    references::{Data, Kind},
};

/// Why there is no payload.
#[derive(Clone)]
pub(super) struct Failure {
    pub(super) message: String,
    /// The cluster gave no answer, so what the volume holds may well be right.
    pub(super) unanswered: bool,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, unanswered: false }
    }
}

/// What each source of a volume gave. Nothing large is copied, however many volumes share it.
pub(super) struct Inputs(Vec<Result<Input, Failure>>);

enum Input {
    Object(Option<Data>),
    /// One for each file.
    Values(Vec<Arc<str>>),
}

/// Tells whether two [`Inputs`] are the same, without keeping an object alive.
#[derive(PartialEq)]
pub(super) struct Fingerprint(Vec<Seen>);

enum Seen {
    Object(Weak<dyn Any + Send + Sync>),
    Values(Vec<Arc<str>>),
}

impl PartialEq for Seen {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Object(one), Self::Object(other)) => one.ptr_eq(other),
            (Self::Values(one), Self::Values(other)) => one == other,
            _ => false,
        }
    }
}

impl Inputs {
    /// `None` if a source failed.
    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        let seen = |input: &Result<Input, Failure>| {
            Some(match input.as_ref().ok()? {
                Input::Object(Some(Data::ConfigMap(it))) => Seen::Object(Arc::downgrade(it) as _),
                Input::Object(Some(Data::Secret(it))) => Seen::Object(Arc::downgrade(it) as _),
                Input::Object(None) => Seen::Values(Vec::new()),
                Input::Values(values) => Seen::Values(values.clone()),
            })
        };
        self.0.iter().map(seen).collect::<Option<_>>().map(Fingerprint)
    }
}

/// The pod's fields, each worked out once in a sync: all its annotations may take 256 KiB.
#[derive(Default)]
pub(super) struct Fields(Mutex<HashMap<String, Arc<str>>>);

impl Fields {
    fn get(&self, path: &str, pod: &Pod, config: &Config) -> Result<Arc<str>, String> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = known.get(path) {
            return Ok(Arc::clone(value));
        }
        let value = Arc::from(downward::field(path, pod, &[], config)?);
        known.insert(path.to_owned(), Arc::clone(&value));
        Ok(value)
    }
}

/// A volume of files. The three simple kinds are projections with one source.
pub(super) struct Content<'a> {
    pub(super) plugin: Plugin,
    default_mode: Option<i32>,
    sources: Vec<Source<'a>>,
}

enum Source<'a> {
    Object { kind: Kind, name: &'a str, items: &'a [KeyToPath], optional: bool },
    Downward(&'a [DownwardAPIVolumeFile]),
    Token(&'a ServiceAccountTokenProjection),
    Unsupported,
}

impl<'a> Source<'a> {
    fn object(
        kind: Kind,
        name: &'a str,
        keys: &'a Option<Vec<KeyToPath>>,
        optional: Option<bool>,
    ) -> Self {
        Self::Object { kind, name, items: items(keys), optional: optional == Some(true) }
    }

    fn projected(projection: &'a VolumeProjection) -> Option<Self> {
        Some(if let Some(map) = &projection.config_map {
            Self::object(Kind::ConfigMap, &map.name, &map.items, map.optional)
        } else if let Some(secret) = &projection.secret {
            Self::object(Kind::Secret, &secret.name, &secret.items, secret.optional)
        } else if let Some(downward) = &projection.downward_api {
            Self::Downward(items(&downward.items))
        } else if let Some(token) = &projection.service_account_token {
            Self::Token(token)
        } else if *projection == VolumeProjection::default() {
            return None;
        } else {
            Self::Unsupported
        })
    }

    async fn read(
        &self,
        volumes: &Volumes,
        pod: &Pod,
        dir: &Path,
        fields: &Fields,
    ) -> Result<Input, Failure> {
        let Volumes { config, references, tokens, .. } = volumes;
        Ok(match *self {
            Self::Object { kind, name, optional, .. } => match references.data(kind, name).await {
                Ok(None) if !optional => return Err(kind.not_found(name).into()),
                Ok(data) => Input::Object(data),
                Err(error) => return Err(Failure { message: error.to_string(), unanswered: true }),
            },
            Self::Downward(files) => {
                let value = |file: &DownwardAPIVolumeFile| match (
                    &file.field_ref,
                    &file.resource_field_ref,
                ) {
                    (Some(field), _) => fields.get(&field.field_path, pod, config),
                    (_, Some(it)) => downward::resource(it, pod, None, config).map(Arc::from),
                    _ => Ok(Arc::default()),
                };
                Input::Values(files.iter().map(value).collect::<Result<_, _>>()?)
            }
            Self::Token(projection) => {
                let token = tokens.get(references.cluster().as_ref(), pod, dir, projection).await?;
                Input::Values(vec![token.into()])
            }
            Self::Unsupported => return Err("a projection is not supported".to_owned().into()),
        })
    }
}

impl<'a> Content<'a> {
    pub(super) fn of(volume: &'a Volume) -> Option<Self> {
        let (plugin, default_mode, sources) = if let Some(map) = &volume.config_map {
            let source = Source::object(Kind::ConfigMap, &map.name, &map.items, map.optional);
            (Plugin::ConfigMap, map.default_mode, vec![source])
        } else if let Some(secret) = &volume.secret {
            let name = text(&secret.secret_name);
            let source = Source::object(Kind::Secret, name, &secret.items, secret.optional);
            (Plugin::Secret, secret.default_mode, vec![source])
        } else if let Some(downward) = &volume.downward_api {
            let source = Source::Downward(items(&downward.items));
            (Plugin::DownwardApi, downward.default_mode, vec![source])
        } else {
            let projected = volume.projected.as_ref()?;
            let sources = items(&projected.sources).iter().filter_map(Source::projected);
            (Plugin::Projected, projected.default_mode, sources.collect())
        };
        Some(Self { plugin, default_mode, sources })
    }

    pub(super) fn is_required(&self) -> bool {
        !self.sources.iter().any(|source| matches!(source, Source::Object { optional: true, .. }))
    }

    /// Reads all sources at once.
    pub(super) async fn read(
        &self,
        volumes: &Volumes,
        pod: &Pod,
        dir: &Path,
        fields: &Fields,
    ) -> Inputs {
        let mut reads = Vec::new();
        for source in &self.sources {
            reads.push(source.read(volumes, pod, dir, fields));
        }
        Inputs(join_all(reads).await)
    }

    /// The files for what `read` gave. Where two sources name one path, the later wins.
    pub(super) fn payload<'i>(
        &self,
        inputs: &'i Inputs,
        pod: &Pod,
    ) -> Result<Payload<'i>, Failure> {
        let mut payload = Payload::default();
        let mut messages = Vec::new();
        let mut unanswered = true;
        for (source, input) in self.sources.iter().zip(&inputs.0) {
            let input = input.as_ref().map_err(Failure::clone);
            let added = input.and_then(|input| Ok(self.add(source, input, pod, &mut payload)?));
            if let Some(failure) = added.err().filter(|it| !messages.contains(&it.message)) {
                unanswered &= failure.unanswered;
                messages.push(failure.message);
            }
        }
        let message = match &messages[..] {
            [] => return Ok(payload),
            [only] => only.clone(),
            all => format!("[{}]", all.join(", ")),
        };
        Err(Failure { message, unanswered })
    }

    fn add<'i>(
        &self,
        source: &Source<'_>,
        input: &'i Input,
        pod: &Pod,
        payload: &mut Payload<'i>,
    ) -> Result<(), String> {
        match (source, input) {
            (Source::Object { items: [], .. }, Input::Object(Some(data))) => {
                for (key, content) in data.files() {
                    payload.insert(key, self.file(content, None))?;
                }
            }
            (&Source::Object { kind, items, optional, .. }, Input::Object(Some(data))) => {
                let files = data.files();
                for KeyToPath { key, path, mode, .. } in items {
                    match files.get(key.as_str()) {
                        Some(content) => payload.insert(path, self.file(content, *mode))?,
                        None if optional => {}
                        None => return Err(missing_key(kind, key)),
                    }
                }
            }
            (Source::Downward(files), Input::Values(values)) => {
                for (file, value) in files.iter().zip(values) {
                    payload.insert(&file.path, self.file(value.as_bytes(), file.mode))?;
                }
            }
            (Source::Token(projection), Input::Values(tokens)) => {
                // Where it is known who will read the token, nobody else may.
                let owner = fs_user(pod);
                let mode = owner.or(fs_group(pod)).map(|_| 0o600);
                for token in tokens {
                    let file = File { owner, ..self.file(token.as_bytes(), mode) };
                    payload.insert(&projection.path, file)?;
                }
            }
            // An optional object that is absent.
            _ => {}
        }
        Ok(())
    }

    fn file<'i>(&self, content: &'i [u8], mode: Option<i32>) -> File<'i> {
        let mode = mode.or(self.default_mode).unwrap_or(0o644).cast_unsigned() & 0o777;
        File { content, mode, owner: None }
    }
}

fn missing_key(kind: Kind, key: &str) -> String {
    match kind {
        Kind::ConfigMap => format!("configmap references non-existent config key: {key}"),
        Kind::Secret => format!("references non-existent secret key: {key}"),
    }
}
