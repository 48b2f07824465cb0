//! What the files say about the node's credentials. Reading them changes nothing.

use std::path::Path;

use k8s_openapi::ByteString;
use kube::{Client, config::AuthInfo};
use podwright_core::pem;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    config::Config,
    error::{Error, PairError, Result},
    kubeconfig,
    pair::{self, CertKeyPair},
    store::FileStore,
};

/// What the node's files hold, from which its client is made.
pub struct ClientCredentials {
    /// The cluster, and the kubeconfig's user if that can be used.
    config: kube::Config,
    /// The certificate to present, even if it has expired by this machine's clock.
    pub pair: Option<CertKeyPair>,
    /// Whether the kubeconfig can be used. If not, it is to be written from the bootstrap one.
    pub has_joined: bool,
}

impl ClientCredentials {
    /// Reads the kubeconfig at `path`, or else the bootstrap one.
    pub fn read(path: &Path, settings: &Config) -> Result<Self> {
        let stored = FileStore::client(&settings.cert_dir).current();
        let own = kubeconfig::load_config(path).map_err(Error::from).and_then(|config| {
            let stored = stored.clone().filter(|_| settings.rotates_client);
            let named = match named_pair(&serde_json::to_value(&config.auth_info)?) {
                Err(_) if stored.is_some() => None,
                named => named.map_err(|why| Error::ClientCertificate(path.into(), why))?,
            };
            // The kubeconfig may still hold the first certificate, or an operator's fresh one.
            let newest = named.into_iter().chain(stored);
            let pair = newest.max_by_key(|pair| (!pair.has_expired(), pair.not_before));
            Ok(Self { config, pair, has_joined: true })
        });
        match (own, &settings.bootstrap_kubeconfig) {
            (Err(error), Some(bootstrap)) => {
                let mut config = kubeconfig::load_config(bootstrap)
                    .map_err(|source| Error::Bootstrap { own: error.into(), source })?;
                config.auth_info = AuthInfo::default();
                Ok(Self { config, pair: stored, has_joined: false })
            }
            (own, _) => own,
        }
    }

    /// Whether a client made from the other would be the same.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let facts = |Self { config, has_joined, .. }: &Self| {
            let route = (config.cluster_url.clone(), config.proxy_url.clone());
            let name = config.tls_server_name.clone();
            let trust = (config.root_cert.clone(), config.root_cert_file.clone());
            let user = serde_json::to_value(&config.auth_info).ok();
            (route, name, trust, config.accept_invalid_certs, user, *has_joined)
        };
        self.pair == other.pair && facts(self) == facts(other)
    }

    /// The API server's host and port.
    pub(super) fn host(&self) -> &str {
        let authority = self.config.cluster_url.authority().map_or("", |it| it.as_str());
        authority.rsplit('@').next().unwrap_or_default()
    }

    pub(super) fn has_plugin(&self) -> bool {
        self.pair.is_none() && self.config.auth_info.exec.is_some()
    }

    /// A client with the node's own credentials, if it has any.
    pub fn connect(&self) -> Result<Option<Client>> {
        let mut config = self.config.clone();
        match &self.pair {
            Some(pair) => {
                let both = json!(ByteString(pair.pem.clone())).as_str().map(String::from);
                config.auth_info.client_key_data = both.clone().map(Into::into);
                config.auth_info.client_certificate_data = both;
            }
            None if self.has_joined => {}
            None => return Ok(None),
        }
        Ok(Some(kubeconfig::connect(config)?))
    }
}

/// The pair of a kubeconfig's user, which is given as JSON.
fn named_pair(user: &Value) -> Result<Option<CertKeyPair>, PairError> {
    let part = |field: &'static str| match (&user[format!("{field}-data")], user[field].as_str()) {
        (Value::Null, None) => Ok(None),
        (Value::Null, Some(path)) => Ok(Some(pem::read(Path::new(path))?)),
        (data, _) => match ByteString::deserialize(data) {
            Ok(data) => Ok(Some(data.0)),
            Err(_) => Err(PairError::NotBase64(field)),
        },
    };
    match (part("client-certificate")?, part("client-key")?) {
        (Some(chain), Some(key)) => CertKeyPair::parse(pair::join(&chain, &key)).map(Some),
        (None, None) => Ok(None),
        _ => Err(PairError::Incomplete),
    }
}

/// A kubeconfig as the kubelet writes it: the cluster of the bootstrap one, and the store's pair.
pub(super) fn kubeconfig_from(bootstrap: &Path, store: &FileStore) -> Result<String> {
    let file = kubeconfig::read(bootstrap)?;
    let context = file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref());
    let name = context.and_then(|it| it.context.as_ref()).map(|context| &context.cluster);
    let cluster = file.clusters.iter().find(|it| Some(&it.name) == name);
    let cluster = serde_json::to_value(cluster.and_then(|it| it.cluster.as_ref()))?;
    let cluster = cluster.as_object().ok_or(Error::NoBootstrapCluster)?;
    // JSON values are YAML too.
    let fields = cluster.iter().map(|(field, value)| format!("    {field}: {value}\n"));
    let fields = String::from_iter(fields);
    let pair = serde_json::to_value(store.current_path())?;
    Ok(format!(
        "\
apiVersion: v1
kind: Config
current-context: default-context
clusters:
- name: default-cluster
  cluster:
{fields}\
contexts:
- name: default-context
  context:
    cluster: default-cluster
    namespace: default
    user: default-auth
users:
- name: default-auth
  user:
    client-certificate: {pair}
    client-key: {pair}
"
    ))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::{
        super::pair::tests::{pair, pem},
        *,
    };

    struct Node(TempDir);

    impl Node {
        fn write(&self, name: &str, user: Value) {
            let cluster = json!({"server": "https://127.0.0.1:1", "tls-server-name": name});
            let file = json!({
                "current-context": "a",
                "contexts": [{"name": "a", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": cluster}],
                "users": [{"name": "u", "user": user}],
            });
            fs::write(self.0.path().join(name), file.to_string()).unwrap();
        }

        fn store(&self) -> FileStore {
            FileStore::client(&self.0.path().join("pki"))
        }

        fn read(&self, rotates_client: bool) -> Result<ClientCredentials> {
            let settings = Config {
                kubeconfig: None,
                bootstrap_kubeconfig: Some(self.0.path().join("bootstrap")),
                cert_dir: self.0.path().join("pki"),
                rotates_client,
                requests_serving: false,
            };
            ClientCredentials::read(&self.0.path().join("own"), &settings)
        }
    }

    #[test]
    fn with_rotation_the_newest_certificate_that_is_valid_is_used() {
        let node = Node(TempDir::new().unwrap());
        let (chain, key) = pem("embedded", 2010, 2999);
        let [chain, key] = [chain, key].map(|pem| ByteString(pem.into()));
        node.write("own", json!({"client-certificate-data": chain, "client-key-data": key}));
        for (from, until, rotates, expected) in [
            (2011, 2999, true, "stored"),
            (2011, 2999, false, "embedded"),
            (2009, 2999, true, "embedded"),
            (2011, 2012, true, "embedded"),
        ] {
            node.store().save(&pair("stored", from, until)).unwrap();
            assert_eq!(node.read(rotates).unwrap().pair.unwrap().user, expected);
        }
    }

    #[test]
    fn the_bootstrap_kubeconfig_gives_its_cluster_and_never_its_token() {
        let node = Node(TempDir::new().unwrap());
        node.write("own", json!({"client-certificate": "lost.pem", "client-key": "lost.pem"}));
        let error = node.read(true).err().unwrap().to_string();
        assert!(error.contains("lost.pem") && error.contains("--bootstrap-kubeconfig"), "{error}");

        node.write("bootstrap", json!({"token": "hunter2"}));
        let loaded = node.read(true).unwrap();
        assert!(!loaded.has_joined && loaded.connect().unwrap().is_none());

        node.store().save(&pair("issued", 2000, 2999)).unwrap();
        let written = kubeconfig_from(&node.0.path().join("bootstrap"), &node.store()).unwrap();
        assert!(!written.contains("hunter2"));
        fs::write(node.0.path().join("own"), written).unwrap();
        let loaded = node.read(false).unwrap();
        assert_eq!(loaded.config.tls_server_name.as_deref(), Some("bootstrap"));
        assert!(loaded.has_joined && loaded.pair.unwrap().user == "issued");
    }
}
