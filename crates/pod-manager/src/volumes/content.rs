//! What the files of a configMap, secret, downwardAPI or projected volume hold.

use std::path::Path;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{
    DownwardAPIVolumeFile, KeyToPath, Pod, ServiceAccountTokenProjection, Volume, VolumeProjection,
};

use super::{
    Volumes,
    atomic::{File, Payload},
    identity::{fs_group, fs_user},
    paths::Plugin,
};
use crate::{
    env::downward,
    pod::{items, text},
    references::Kind,
};

/// Why there is no payload.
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

    /// Reads all sources at once. Where two name one path, the later wins.
    pub(super) async fn read(
        &self,
        volumes: &Volumes,
        pod: &Pod,
        dir: &Path,
    ) -> Result<Payload, Failure> {
        let mut reads = Vec::new();
        for source in &self.sources {
            reads.push(self.read_source(source, volumes, pod, dir));
        }
        let mut payload = Payload::default();
        let mut messages = Vec::new();
        let mut unanswered = true;
        for result in join_all(reads).await {
            match result {
                Ok(part) => payload.extend(part),
                Err(failure) if messages.contains(&failure.message) => {}
                Err(failure) => {
                    unanswered &= failure.unanswered;
                    messages.push(failure.message);
                }
            }
        }
        let message = match &messages[..] {
            [] => return Ok(payload),
            [only] => only.clone(),
            all => format!("[{}]", all.join(", ")),
        };
        Err(Failure { message, unanswered })
    }

    async fn read_source(
        &self,
        source: &Source<'_>,
        volumes: &Volumes,
        pod: &Pod,
        dir: &Path,
    ) -> Result<Payload, Failure> {
        let unanswered = |message| Failure { message, unanswered: true };
        let mut payload = Payload::default();
        match *source {
            Source::Object { kind, name, items, optional } => {
                let data = volumes.references.data(kind, name).await;
                match data.map_err(|error| unanswered(error.to_string()))? {
                    None if optional => {}
                    None => return Err(kind.not_found(name).into()),
                    Some(data) if items.is_empty() => {
                        for (key, content) in data.files() {
                            payload.insert(key, self.file(content, None))?;
                        }
                    }
                    Some(data) => {
                        let files = data.files();
                        for KeyToPath { key, path, mode, .. } in items {
                            match files.get(key.as_str()) {
                                Some(content) => payload.insert(path, self.file(content, *mode))?,
                                None if optional => {}
                                None => return Err(missing_key(kind, key).into()),
                            }
                        }
                    }
                }
            }
            Source::Downward(files) => {
                let config = &volumes.config;
                for file in files {
                    let value = match (&file.field_ref, &file.resource_field_ref) {
                        (Some(field), _) => downward::field(&field.field_path, pod, &[], config)?,
                        (_, Some(resource)) => downward::resource(resource, pod, None, config)?,
                        _ => String::new(),
                    };
                    payload.insert(&file.path, self.file(value.as_bytes(), file.mode))?;
                }
            }
            Source::Token(projection) => {
                let cluster = volumes.references.cluster().as_ref();
                let token = volumes.tokens.get(cluster, pod, dir, projection).await?;
                // Where it is known who will read the token, nobody else may.
                let owner = fs_user(pod);
                let mode = owner.or(fs_group(pod)).map(|_| 0o600);
                let file = File { owner, ..self.file(token.as_bytes(), mode) };
                payload.insert(&projection.path, file)?;
            }
            Source::Unsupported => return Err("a projection is not supported".to_owned().into()),
        }
        Ok(payload)
    }

    fn file(&self, content: &[u8], mode: Option<i32>) -> File {
        let mode = mode.or(self.default_mode).unwrap_or(0o644).cast_unsigned() & 0o777;
        File { content: content.to_vec(), mode, owner: None }
    }
}

fn missing_key(kind: Kind, key: &str) -> String {
    match kind {
        Kind::ConfigMap => format!("configmap references non-existent config key: {key}"),
        Kind::Secret => format!("references non-existent secret key: {key}"),
    }
}
