//! Where to ask for a registry's images, by containerd's `hosts.toml`.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
};

use podwright_core::{
    file::{at, found, read_bounded},
    text,
};
use reqwest::{
    Certificate, Identity, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde::Deserialize;

use crate::{Error, name::DOCKER_HUB};

pub(super) const DOCKER_HUB_HOST: &str = "registry-1.docker.io";
const MAX_FILE: u64 = 1 << 20;

/// The registry itself, or a mirror.
pub(super) struct Host {
    /// The root of the API, such as `https://registry.example/v2`.
    pub(super) url: Url,
    /// It is on this machine and has no settings, so it may turn out not to speak TLS.
    pub(super) may_be_plain: bool,
    pub(super) pulls: bool,
    /// Whether it is trusted to say what a tag stands for.
    pub(super) resolves: bool,
    pub(super) skip_verify: bool,
    pub(super) authorities: Vec<Certificate>,
    pub(super) identity: Option<Identity>,
    pub(super) headers: HeaderMap,
}

/// None quotes the file, which may hold a token.
#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Encoding(#[from] text::NotUnicode),
    #[error("hosts.toml, line {0}: {1}")]
    Syntax(u64, String),
    #[error("a host is not an http or https URL, or has a password in it")]
    Url,
    #[error("the capability {0:?} is not pull, resolve, push or referrers")]
    Capability(String),
    #[error("the header {0:?} cannot be sent")]
    Header(String),
    #[error("{0:?} holds no certificate in PEM")]
    Authority(PathBuf),
    #[error("{0:?} is not a certificate and its key in PEM")]
    Identity(Vec<PathBuf>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    server: String,
    capabilities: Vec<String>,
    ca: List<PathBuf>,
    client: List<List<PathBuf>>,
    skip_verify: Option<bool>,
    #[serde(deserialize_with = "in_order")]
    header: Vec<(String, List<String>)>,
    override_path: bool,
    #[serde(deserialize_with = "in_order")]
    host: Vec<(String, Settings)>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum List<T> {
    Many(Vec<T>),
    One(T),
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl<T> List<T> {
    fn items(&self) -> &[T] {
        match self {
            Self::Many(items) => items,
            Self::One(item) => std::slice::from_ref(item),
        }
    }
}

fn in_order<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<(String, T)>, D::Error> {
    let entry = |(key, value): (_, toml::Value)| Ok((key, value.try_into()?));
    let entries: Result<_, _> = toml::Table::deserialize(from)?.into_iter().map(entry).collect();
    entries.map_err(|error: toml::de::Error| serde::de::Error::custom(error.message()))
}

/// The mirrors in their order, and then the registry.
pub(super) fn hosts(dirs: &[PathBuf], registry: &str) -> Result<Vec<Host>, Error> {
    let portable = registry.rsplit_once(':').map(|(host, port)| format!("{host}_{port}_"));
    let names = [portable.as_deref().unwrap_or(registry), registry, "_default"];
    for path in dirs.iter().flat_map(|dir| names.map(|name| dir.join(name))) {
        if found(fs::metadata(&path)).map_err(at(&path))?.is_some() {
            let hosts = Settings::read(&path).and_then(|it| it.hosts(&path, registry));
            return hosts.map_err(|problem| Error::Hosts { path, source: problem.into() });
        }
    }
    Settings::default().hosts("".as_ref(), registry).map_err(|_| Error::Name(registry.into()))
}

impl Settings {
    fn read(dir: &Path) -> Result<Self, Problem> {
        let Some(bytes) = found(read_bounded(&dir.join("hosts.toml"), MAX_FILE))? else {
            return Self::from_certificates(dir);
        };
        let text = text::decode(&bytes)?;
        toml::from_str(&text).map_err(|error| {
            let complaint =
                |text: &str| toml::from_str::<Self>(text).err().map(|it| it.message().to_owned());
            if let Some(invisible) = text::Invisible::to_blame(&text, complaint) {
                return Problem::Syntax(invisible.line, invisible.to_string());
            }
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            // serde quotes what it found in the wrong place.
            let why = match error.message().rsplit_once(", expected ") {
                Some((found, wanted)) if found.starts_with("invalid type") => {
                    format!("expected {wanted}")
                }
                _ => error.message().into(),
            };
            Problem::Syntax(before.matches('\n').count() as u64 + 1, text::printable(&why))
        })
    }

    /// Docker's layout: `*.crt` are authorities, and `*.cert` with `*.key` is the client.
    fn from_certificates(dir: &Path) -> Result<Self, Problem> {
        let (mut ca, mut client) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(dir)? {
            let path = PathBuf::from(entry?.file_name());
            match path.extension().and_then(|it| it.to_str()) {
                Some("crt") => ca.push(path),
                Some("cert") => {
                    let key = Some(path.with_extension("key")).filter(|key| dir.join(key).exists());
                    client.push(List::Many([path].into_iter().chain(key).collect()));
                }
                _ => {}
            }
        }
        Ok(Self { ca: List::Many(ca), client: List::Many(client), ..Self::default() })
    }

    fn hosts(&self, dir: &Path, registry: &str) -> Result<Vec<Host>, Problem> {
        let address = match (&*self.server, registry) {
            ("", DOCKER_HUB) => DOCKER_HUB_HOST,
            ("", address) | (address, _) => address,
        };
        let mut server = self.host(dir, address)?;
        let has_tls = self.skip_verify == Some(false) || !server.authorities.is_empty();
        if self.server.is_empty() && !has_tls && is_loopback(&server.url) {
            (server.may_be_plain, server.skip_verify) = (true, true);
        }
        let mirrors = self.host.iter().map(|(address, settings)| settings.host(dir, address));
        mirrors.chain([Ok(server)]).collect()
    }

    fn host(&self, dir: &Path, address: &str) -> Result<Host, Problem> {
        let scheme = if address.contains("://") { "" } else { "https://" };
        let mut url = Url::parse(&[scheme, address].concat()).map_err(|_| Problem::Url)?;
        if !matches!(url.scheme(), "http" | "https") || url.authority().contains('@') {
            return Err(Problem::Url);
        }
        let path = url.path().trim_end_matches('/');
        let api = if self.override_path || path.ends_with("/v2") { "" } else { "/v2" };
        url.set_path(&[path, api].concat());

        let can = Vec::from_iter(self.capabilities.iter().map(|it| it.to_lowercase()));
        let is_known = |it: &str| matches!(it, "pull" | "resolve" | "push" | "referrers");
        if let Some(unknown) = can.iter().find(|it| !is_known(it)) {
            return Err(Problem::Capability(unknown.clone()));
        }
        let can = |what| can.is_empty() || can.iter().any(|it| it == what);

        let mut headers = HeaderMap::new();
        for (name, values) in &self.header {
            for value in values.items() {
                let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
                let (name, value) = header.ok_or_else(|| Problem::Header(name.clone()))?;
                headers.try_append(&name, value).map_err(|_| Problem::Header(name.to_string()))?;
            }
        }
        let mut authorities = Vec::new();
        for path in self.ca.items().iter().map(|it| dir.join(it)) {
            let bundle = Certificate::from_pem_bundle(&read_pem(&path)?).ok();
            authorities.extend(bundle.filter(|it| !it.is_empty()).ok_or(Problem::Authority(path))?);
        }
        Ok(Host {
            url,
            may_be_plain: false,
            pulls: can("pull"),
            resolves: can("resolve"),
            skip_verify: self.skip_verify == Some(true),
            authorities,
            identity: self
                .client
                .items()
                .first()
                .map(|it| identity(dir, it.items()))
                .transpose()?,
            headers,
        })
    }
}

fn identity(dir: &Path, files: &[PathBuf]) -> Result<Identity, Problem> {
    let files = files.iter().filter(|it| !it.as_os_str().is_empty());
    let paths = Vec::from_iter(files.map(|it| dir.join(it)));
    let parts: Vec<_> = paths.iter().map(|path| read_pem(path)).collect::<Result<_, _>>()?;
    Identity::from_pem(&parts.join(&b'\n')).map_err(|_| Problem::Identity(paths))
}

fn read_pem(path: &Path) -> Result<Vec<u8>, Problem> {
    let text = text::decode(&read_bounded(path, MAX_FILE).map_err(at(path))?);
    Ok(text.unwrap_or_else(text::NotUnicode::into_lossy).into())
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
