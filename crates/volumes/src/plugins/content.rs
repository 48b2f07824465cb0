//! What the files of a configMap, secret, downwardAPI or projected volume hold.

use std::{
    any::Any,
    sync::{Arc, Weak},
};

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{
    ClusterTrustBundleProjection, DownwardAPIVolumeFile, KeyToPath, Pod,
    ServiceAccountTokenProjection,
};
use podwright_core::{
    data::{Data, DataKind},
    downward,
    pod::items,
    since,
};

use super::certificates::{CertificateFiles, trust_anchors};
use crate::{
    atomic::{File, Payload},
    error::Error,
    plugin::{Context, Spec},
    pod::{fs_group, fs_user},
};

/// What each source of a volume gave. Nothing large is copied, however many volumes share it.
pub(super) struct Inputs(Vec<Result<Input, Error>>);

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
        let seen = |input: &Result<Input, Error>| {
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

/// A volume of files. The three simple kinds are projections with one source.
pub(super) struct Content<'a> {
    pub(super) default_mode: Option<i32>,
    pub(super) default_user: Option<i64>,
    pub(super) sources: Vec<Projection<'a>>,
}

pub(super) enum Projection<'a> {
    Object { kind: DataKind, name: &'a str, items: &'a [KeyToPath], optional: bool },
    Downward(&'a [DownwardAPIVolumeFile]),
    Token(&'a ServiceAccountTokenProjection),
    TrustBundle(&'a ClusterTrustBundleProjection),
    Certificate(CertificateFiles<'a>),
    Unsupported,
}

impl<'a> Projection<'a> {
    pub(super) fn object(
        kind: DataKind,
        name: &'a str,
        keys: &'a Option<Vec<KeyToPath>>,
        optional: Option<bool>,
    ) -> Self {
        Self::Object { kind, name, items: items(keys), optional: optional == Some(true) }
    }

    async fn read(&self, spec: &Spec<'_>, context: &Context<'_>) -> Result<Input, Error> {
        let (pod, host) = (spec.pod, context.host);
        Ok(match *self {
            Self::Object { kind, name, optional, .. } => match host.data(kind, name).await {
                Ok(None) if !optional => return Err(Error::NotFound { kind, name: name.into() }),
                Ok(data) => Input::Object(data),
                Err(error) => return Err(Error::Unanswered(error.into())),
            },
            Self::Downward(files) => {
                let value = |file: &DownwardAPIVolumeFile| match (
                    &file.field_ref,
                    &file.resource_field_ref,
                ) {
                    (Some(field), _) => context.field(&field.field_path, pod),
                    (_, Some(it)) => {
                        downward::resource(it, pod, None, &host.node_info()).map(Arc::from)
                    }
                    _ => Ok(Arc::default()),
                };
                Input::Values(files.iter().map(value).collect::<Result<_, _>>()?)
            }
            Self::Token(projection) => {
                let token = context.tokens.get(host, pod, &spec.dir(), projection).await?;
                Input::Values(vec![token.into()])
            }
            Self::TrustBundle(bundle) => Input::Values(vec![trust_anchors(host, bundle).await?]),
            Self::Certificate(ref files) => Input::Values(files.read(host, spec).await?),
            Self::Unsupported => return Err(Error::invalid("a projection is not supported")),
        })
    }
}

impl Content<'_> {
    pub(super) fn is_required(&self) -> bool {
        !self
            .sources
            .iter()
            .any(|source| matches!(source, Projection::Object { optional: true, .. }))
    }

    /// Reads all sources at once.
    pub(super) async fn read(&self, spec: &Spec<'_>, context: &Context<'_>) -> Inputs {
        let mut reads = Vec::new();
        for source in &self.sources {
            reads.push(source.read(spec, context));
        }
        Inputs(join_all(reads).await)
    }

    /// The files for what `read` gave. Where two sources name one path, the later wins.
    pub(super) fn payload<'i>(&self, inputs: &'i Inputs, pod: &Pod) -> Result<Payload<'i>, Error> {
        let mut payload = Payload::default();
        let mut errors = Vec::<Error>::new();
        for (source, input) in self.sources.iter().zip(&inputs.0) {
            let input = input.as_ref().map_err(Error::clone);
            if let Err(error) = input.and_then(|input| self.add(source, input, pod, &mut payload))
                && !errors.iter().any(|known| known.to_string() == error.to_string())
            {
                errors.push(error);
            }
        }
        match &errors[..] {
            [] => Ok(payload),
            [only] => Err(only.clone()),
            _ => Err(Error::Sources(errors)),
        }
    }

    fn add<'i>(
        &self,
        source: &Projection<'_>,
        input: &'i Input,
        pod: &Pod,
        payload: &mut Payload<'i>,
    ) -> Result<(), Error> {
        match (source, input) {
            (Projection::Object { items: [], .. }, Input::Object(Some(data))) => {
                for (key, content) in data.files() {
                    payload.insert(key, self.file(content, None, None))?;
                }
            }
            (&Projection::Object { kind, items, optional, .. }, Input::Object(Some(data))) => {
                let files = data.files();
                for item @ KeyToPath { key, path, mode, .. } in items {
                    let user = since!(1.37, item.user);
                    match files.get(key.as_str()) {
                        Some(content) => payload.insert(path, self.file(content, *mode, user))?,
                        None if optional => {}
                        None => return Err(Error::Invalid(missing_key(kind, key))),
                    }
                }
            }
            (Projection::Downward(files), Input::Values(values)) => {
                for (file, value) in files.iter().zip(values) {
                    let user = since!(1.37, file.user);
                    payload.insert(&file.path, self.file(value.as_bytes(), file.mode, user))?;
                }
            }
            (Projection::Token(token), Input::Values(values)) => {
                let user = since!(1.37, token.user);
                self.add_credentials(&[Some(&token.path)], values, user, pod, payload)?;
            }
            (Projection::TrustBundle(bundle), Input::Values(values)) => {
                let user = since!(1.37, bundle.user);
                self.add_credentials(&[Some(&bundle.path)], values, user, pod, payload)?;
            }
            (Projection::Certificate(files), Input::Values(values)) => {
                self.add_credentials(&files.paths, values, files.user, pod, payload)?;
            }
            // An optional object that is absent.
            _ => {}
        }
        Ok(())
    }

    /// Where it is known who will read them, nobody else may.
    fn add_credentials<'i>(
        &self,
        paths: &[Option<&str>],
        values: &'i [Arc<str>],
        user: Option<i64>,
        pod: &Pod,
        payload: &mut Payload<'i>,
    ) -> Result<(), Error> {
        let user = user.or(self.default_user).or(fs_user(pod).map(i64::from));
        let mode = (user.is_some() || fs_group(pod).is_some()).then_some(0o600);
        let files = paths.iter().zip(values).filter_map(|(path, value)| Some(((*path)?, value)));
        for (path, value) in files {
            payload.insert(path, self.file(value.as_bytes(), mode, user))?;
        }
        Ok(())
    }

    fn file<'i>(&self, content: &'i [u8], mode: Option<i32>, user: Option<i64>) -> File<'i> {
        let mode = mode.or(self.default_mode).unwrap_or(0o644).cast_unsigned() & 0o777;
        File { content, mode, owner: user.or(self.default_user).and_then(|id| id.try_into().ok()) }
    }
}

fn missing_key(kind: DataKind, key: &str) -> String {
    match kind {
        DataKind::ConfigMap => format!("configmap references non-existent config key: {key}"),
        DataKind::Secret => format!("references non-existent secret key: {key}"),
    }
}
