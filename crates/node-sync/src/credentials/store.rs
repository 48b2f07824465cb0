//! Issued certificates, in the kubelet's layout, so that either agent can go on from the other.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use k8s_openapi::jiff::Timestamp;
use podwright_core::pem;

use super::{
    error::{Error, Result},
    pair::CertKeyPair,
};

/// `PREFIX-DATE.pem` holds a chain and its key, and `PREFIX-current.pem` links to the one in use.
pub struct FileStore {
    folder: PathBuf,
    prefix: &'static str,
}

impl FileStore {
    pub(super) fn client(folder: &Path) -> Self {
        Self { folder: folder.into(), prefix: "kubelet-client-" }
    }

    /// That of the certificates of the node's HTTPS API.
    pub fn serving(folder: &Path) -> Self {
        Self { folder: folder.into(), prefix: "kubelet-server-" }
    }

    /// The link to the pair in use, which need not exist yet.
    pub fn current_path(&self) -> PathBuf {
        self.folder.join(format!("{}current.pem", self.prefix))
    }

    pub(super) fn current(&self) -> Option<CertKeyPair> {
        read(&self.current_path())
    }

    /// Makes this pair the current one, and removes those before it that have expired.
    pub(super) fn save(&self, pair: &CertKeyPair) -> Result<()> {
        let date = Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S");
        let dated = self.folder.join(format!("{}{date}.pem", self.prefix));
        pem::write(&dated, &pair.pem, 0o600)
            .and_then(|()| self.link_to(&dated))
            .map_err(|error| Error::WriteCertificate(self.folder.clone(), error))?;
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            let rest = name.to_str().and_then(|name| name.strip_prefix(self.prefix));
            let is_dated = rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
            if is_dated && path != dated && read(&path).is_some_and(|old| old.has_expired()) {
                let _kept = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn link_to(&self, dated: &Path) -> io::Result<()> {
        let draft = self.folder.join(format!("{}updated.pem", self.prefix));
        let _absent = fs::remove_file(&draft);
        symlink(dated, &draft)?;
        fs::rename(draft, self.current_path())?;
        File::open(&self.folder)?.sync_all()
    }
}

fn read(path: &Path) -> Option<CertKeyPair> {
    CertKeyPair::parse(pem::read(path).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::{super::pair::tests::pair, *};

    #[test]
    fn the_new_pair_is_private_and_current_and_only_expired_ones_go() {
        let folder = tempfile::tempdir().unwrap();
        let others = [
            ("kubelet-client-2001.pem", 2001, false),
            ("kubelet-client-2002.pem", 2999, true),
            ("kubelet-client-mine.pem", 2001, true),
            ("kubelet-server-2001.pem", 2001, true),
        ];
        for (name, until, _) in others {
            fs::write(folder.path().join(name), pair("old", 2000, until).pem).unwrap();
        }
        let store = FileStore::client(folder.path());
        symlink("nowhere", store.current_path()).unwrap();
        assert!(store.current().is_none());

        store.save(&pair("new", 2000, 2999)).unwrap();
        assert_eq!(store.current().unwrap().user, "new");
        assert!(store.current_path().is_symlink());
        assert_eq!(fs::metadata(store.current_path()).unwrap().mode() & 0o777, 0o600);
        for (name, _, is_kept) in others {
            assert_eq!(folder.path().join(name).exists(), is_kept, "{name}");
        }
    }
}
