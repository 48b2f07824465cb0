use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    folder::{PRELOADED, PULLED, PULLING, file_name},
    record::{MAX_HOLDERS, MAX_REPOSITORIES},
    store::AFTERMATH,
    *,
};
use crate::{registry::login::Coordinates, runtime::Credentials};

const APP: &str = "r.example/app:1";

/// A node with one image, which has a second tag, a digest and a name in another repository.
struct Rig {
    folder: TempDir,
    store: Store,
    image: Image,
    policy: ImageVerification,
}

impl Rig {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let digest = format!("r.example/app@sha256:{}", "1".repeat(64));
        let names = vec![
            digest,
            APP.into(),
            "r.example/app:2".into(),
            "docker.io/library/app:latest".into(),
        ];
        let image = Image { id: format!("sha256:{}", "0".repeat(64)), names, ..Image::default() };
        let store = Store::load(folder.path().into()).unwrap();
        Self { folder, store, image, policy: ImageVerification::default() }
    }

    fn pulled_with(login: &Login) -> Self {
        let mut rig = Self::new();
        rig.pull(APP, Some(login));
        rig.restart();
        rig
    }

    fn pull(&mut self, text: &str, login: Option<&Login>) {
        let ticket = self.store.intend(&name(text));
        self.store.add(&self.image, name(text).repository(), login);
        self.store.close(ticket);
    }

    fn survey(&mut self) {
        self.store.survey(std::slice::from_ref(&self.image));
    }

    fn restart(&mut self) {
        self.store.folder.flush().unwrap();
        self.store = Store::load(self.folder.path().into()).unwrap();
    }

    fn admits(&mut self, text: &str, login: Option<Login>) -> bool {
        self.store.admits(&self.policy, &self.image, &name(text), login.as_slice())
    }

    fn is_open_by_any_name(&mut self) -> bool {
        let ids = [self.image.id.clone(), "000000".into()];
        self.image.names.clone().iter().chain(&ids).any(|name| self.admits(name, None))
    }

    fn record(&self) -> PathBuf {
        self.folder.path().join(PULLED).join(file_name(&self.image.id))
    }

    fn plant(&self, subfolder: &str, about: &str, content: &str) {
        let folder = self.folder.path().join(subfolder);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(file_name(about)), content).unwrap();
    }

    fn count(&self, subfolder: &str) -> usize {
        files::entry_names(&self.folder.path().join(subfolder)).unwrap().len()
    }
}

fn name(text: &str) -> ImageName {
    ImageName::parse(text).unwrap()
}

fn login(holder: fn(Coordinates) -> Holder, uid: &str, password: &str) -> Login {
    let holder = holder(Coordinates { uid: uid.into(), namespace: "ns".into(), name: "n".into() });
    Login { credentials: Credentials { username: "u".into(), password: password.into() }, holder }
}

fn secret(uid: &str, password: &str) -> Login {
    login(Holder::Secret, uid, password)
}

#[test]
fn a_private_image_is_for_its_secret_by_any_name_of_its_repository() {
    let mut rig = Rig::pulled_with(&secret("1", "hunter2"));
    assert!(!rig.is_open_by_any_name());
    assert!(!rig.admits(APP, Some(secret("2", "guess"))));
    assert!(!rig.admits("app", Some(secret("1", "hunter2"))));
    for text in [&rig.image.names.clone()[..3], &[rig.image.id.clone()]].concat() {
        assert!(rig.admits(&text, Some(secret("1", "hunter2"))), "{text}");
    }
    assert!(!rig.store.folder.has_changes());
}

#[test]
fn a_secret_may_be_copied_and_rotated() {
    let mut rig = Rig::pulled_with(&secret("1", "old"));
    // An offline copy has no UIDs.
    for (uid, password, expected) in [
        ("copy", "old", true),
        ("copy", "new", true),
        ("1", "new", true),
        ("leak", "old", false),
        ("", "new", true),
        ("", "guess", false),
    ] {
        assert_eq!(rig.admits(APP, Some(secret(uid, password))), expected, "{uid} {password}");
        rig.restart();
    }
}

#[test]
fn a_plugin_s_login_is_for_its_account_or_else_for_the_node() {
    let mut rig = Rig::pulled_with(&login(Holder::ServiceAccount, "1", "a"));
    assert!(rig.admits(APP, Some(login(Holder::ServiceAccount, "1", "b"))));
    assert!(!rig.admits(APP, Some(login(Holder::ServiceAccount, "2", "a"))));
    let of_node = login(|_| Holder::Node, "", "c");
    assert!(!rig.admits(APP, Some(of_node.clone())));
    for login in [Some(&of_node), None] {
        let mut rig = Rig::pulled_with(&secret("1", "a"));
        rig.pull(APP, login);
        rig.pull(APP, Some(&secret("2", "b")));
        rig.restart();
        assert!(rig.admits(APP, None) && rig.admits(&rig.image.id.clone(), None));
    }
}

#[test]
fn the_policy_says_which_preloaded_images_are_open() {
    use ImageVerification::*;
    let list = |entry: &str| NeverVerifyAllowlistedImages(vec![entry.into()]);
    for (policy, expected) in [
        (NeverVerifyPreloadedImages, true),
        (list("r.example/app"), true),
        (list("r.example/*"), true),
        (list("r.example/ap"), false),
        (list("r.example/app/*"), false),
        (AlwaysVerify, false),
    ] {
        let mut rig = Rig { policy: policy.clone(), ..Rig::new() };
        assert_eq!(rig.admits(APP, None), expected, "{policy:?}");
        rig.pull(APP, Some(&secret("1", "a")));
        assert!(!rig.admits(APP, None) && rig.admits(APP, Some(secret("1", "a"))), "{policy:?}");
    }
}

#[test]
fn no_pull_takes_a_preloaded_image_from_its_pods() {
    let mut rig = Rig::new();
    rig.survey();
    let _cut_short = rig.store.intend(&name(APP));
    rig.pull("own.example/copy", Some(&secret("1", "a")));
    rig.restart();
    rig.image.names.push("own.example/copy:latest".into());
    rig.survey();
    assert!(rig.admits(APP, None) && !rig.admits("own.example/copy", None));
}

#[tokio::test(start_paused = true)]
async fn what_arrives_after_a_kill_is_open_to_nobody() {
    let mut rig = Rig::new();
    let _cut_short = rig.store.intend(&name(APP));
    rig.restart();
    rig.store.survey(&[]);
    let names = std::mem::take(&mut rig.image.names);
    assert!(!rig.is_open_by_any_name());
    rig.image.names = names;
    assert!(!rig.is_open_by_any_name());

    tokio::time::advance(AFTERMATH).await;
    rig.survey();
    rig.restart();
    assert_eq!(rig.count(PULLING), 0);
    assert!(!rig.is_open_by_any_name());
}

#[test]
fn a_damaged_file_opens_nothing_and_a_pull_mends_it() {
    let of_another = r#"{"imageRef": "x", "credentialMapping": {"r.example/app": {"nodePodsAccessible": true}}}"#;
    for content in ["", "{\"imageRef", "[]", of_another] {
        let id = Rig::new().image.id;
        for (subfolder, about) in [(PULLED, &*id), (PULLING, APP), (PULLING, "app")] {
            let mut rig = Rig::new();
            rig.plant(subfolder, about, content);
            rig.plant(PRELOADED, &id, content);
            rig.restart();
            rig.survey();
            assert!(!rig.is_open_by_any_name(), "{subfolder} {content}");
            rig.pull(APP, None);
            rig.restart();
            assert!(rig.admits(APP, None));
        }
    }
}

#[test]
fn an_intent_stays_while_its_record_cannot_be_written() {
    let mut rig = Rig::new();
    let ticket = rig.store.intend(&name(APP));
    rig.store.folder.flush().unwrap();
    assert!(rig.store.is_saved(&ticket));
    fs::create_dir_all(rig.record()).unwrap();
    rig.store.add(&rig.image, name(APP).repository(), Some(&secret("1", "a")));
    rig.store.close(ticket);
    assert!(rig.store.folder.flush().unwrap_err().to_string().contains("/pulled/sha256-"));
    assert!(rig.admits(APP, Some(secret("1", "a"))));
    assert_eq!(rig.count(PULLING), 1);

    fs::remove_dir(rig.record()).unwrap();
    rig.restart();
    assert_eq!(rig.count(PULLING), 0);
    assert!(rig.admits(APP, Some(secret("1", "a"))));
}

#[test]
fn records_are_bounded_and_go_with_their_images() {
    let mut rig = Rig::new();
    rig.survey();
    for index in 0..300 {
        rig.pull(&format!("s.example/app{index}"), None);
        rig.pull(APP, Some(&secret(&index.to_string(), "a")));
    }
    rig.restart();
    let text = fs::read_to_string(rig.record()).unwrap();
    assert_eq!(text.matches("credentialHash").count(), MAX_HOLDERS);
    assert_eq!(text.matches(".example/").count(), MAX_REPOSITORIES);
    assert_eq!([PULLED, PRELOADED].map(|it| rig.count(it)), [1, 1]);
    rig.store.survey(&[]);
    rig.restart();
    assert_eq!([PULLED, PRELOADED].map(|it| rig.count(it)), [0, 0]);
}

#[test]
fn the_files_are_the_kubelet_s() {
    let mut rig = Rig::pulled_with(&secret("1", "a&b"));
    assert_eq!(fs::metadata(rig.record()).unwrap().permissions().mode() & 0o777, 0o600);
    let mut record: Value = serde_json::from_slice(&fs::read(rig.record()).unwrap()).unwrap();
    let holder = json!({"uid": "1", "namespace": "ns", "name": "n", "credentialHash": "511c35813974d7f210c003539917ba900389c50f7a8a620f9a355576983c5fb2"});
    let expected = json!({
        "apiVersion": "kubelet.config.k8s.io/v1alpha1",
        "kind": "ImagePulledRecord",
        "lastUpdatedTime": record["lastUpdatedTime"].as_str().unwrap(),
        "imageRef": rig.image.id,
        "credentialMapping": {"r.example/app": {"kubernetesSecrets": [holder]}},
    });
    assert_eq!(record, expected);

    record["apiVersion"] = "kubelet.config.k8s.io/v1beta1".into();
    record["credentialMapping"]["docker.io/library/app"] = json!({"nodePodsAccessible": true});
    rig.plant(PULLED, &rig.image.id, &record.to_string());
    rig.restart();
    assert!(rig.admits("app", None) && !rig.admits(APP, None));
}
