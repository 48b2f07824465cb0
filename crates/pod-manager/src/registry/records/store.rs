//! How each image came to the node, and so who may use it. Only `load` and `flush` block.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_value, json};
use tokio::time::Instant;

use super::{
    folder::{Folder, PRELOADED, PULLED, PULLING, file_name, of_kubelet},
    record::Record,
};
use crate::{
    ImageVerification,
    registry::{ImageName, Login},
    runtime::Image,
    time::api_time,
};

/// How long the runtime may go on with a pull that nobody waits for.
pub(super) const AFTERMATH: Duration = Duration::from_secs(60);

/// The maps go by file name, which is all that is known of a damaged file.
pub(super) struct Store {
    pub(super) folder: Folder,
    records: BTreeMap<String, Record>,
    intents: BTreeMap<String, Intent>,
    /// The repositories under which images came by other ways. A later pull of the same image,
    /// which any pod can ask for, must not take it from the pods that rely on it.
    preloaded: BTreeMap<String, BTreeSet<String>>,
}

/// Keeps an image that arrives, and is not recorded yet, from counting as preloaded.
struct Intent {
    name: Option<ImageName>,
    /// The pulls whose outcome has not been seen.
    open: usize,
    /// Shared with the pods that still wait for theirs.
    waiting: Arc<()>,
    /// When a survey first found that none does.
    abandoned: Option<Instant>,
}

/// One pod's part in an intent.
pub(super) struct Ticket {
    file: String,
    _waiting: Arc<()>,
}

impl Store {
    pub(super) fn load(path: PathBuf) -> io::Result<Self> {
        let folder = Folder::new(path);
        let records = folder.read(PULLED, |file, json| {
            from_value(json).ok().filter(|it: &Record| file_name(&it.image_ref) == file)
        })?;
        let intents = folder.read(PULLING, |_, it| ImageName::parse(it["image"].as_str()?).ok())?;
        let preloaded = folder.read(PRELOADED, |_, mut json| {
            (json["version"] == 1).then(|| from_value(json["repositories"].take()).ok())?
        })?;
        Ok(Self {
            folder,
            records: records.into_iter().map(|(file, it)| (file, it.unwrap_or_default())).collect(),
            intents: intents.into_iter().map(|(file, it)| (file, Intent::new(it, 1))).collect(),
            preloaded: preloaded.into_iter().filter_map(|(file, it)| Some((file, it?))).collect(),
        })
    }

    /// Whether a pod with these logins may use `image`, which it has asked for as `name`.
    pub(super) fn admits(
        &mut self,
        policy: &ImageVerification,
        image: &Image,
        name: &ImageName,
        logins: &[Login],
    ) -> bool {
        let (file, named, asked) = (file_name(&image.id), repositories(image), name.repository());
        // An ID names no repository, and a runtime may have its own idea of a short name.
        let is_meant = |repository: &String| *repository == asked || !named.contains(&asked);
        let preloaded =
            if self.is_unaccounted_for(image) { Some(&named) } else { self.preloaded.get(&file) };
        let is_trusted = |repositories: &BTreeSet<String>| {
            let nameless = repositories.is_empty().then_some(&asked);
            repositories
                .iter()
                .chain(nameless)
                .any(|it| is_meant(it) && policy.trusts_preloaded(it))
        };
        if preloaded.is_some_and(is_trusted) {
            return true;
        }
        let mapping = self.records.get(&file).into_iter().flat_map(|it| &it.credential_mapping);
        let found = mapping.filter(|(it, _)| is_meant(it)).find_map(|(repository, holders)| {
            let login = logins.iter().find(|login| holders.include(login));
            (holders.node_pods_accessible || login.is_some()).then(|| (repository.clone(), login))
        });
        // So that a copy of a Secret still counts once it is rotated, and an old password does not.
        found.map(|(repository, login)| self.add(image, repository, login)).is_some()
    }

    pub(super) fn intend(&mut self, name: &ImageName) -> Ticket {
        let image = name.normalized();
        let file = file_name(&image);
        let intent = self.intents.entry(file.clone()).or_insert_with(|| {
            let content = of_kubelet("ImagePullIntent", json!({"image": image}));
            self.folder.change(PULLING, &file, Some(content));
            Intent::new(Some(name.clone()), 0)
        });
        (intent.open, intent.abandoned) = (intent.open + 1, None);
        Ticket { file, _waiting: intent.waiting.clone() }
    }

    pub(super) fn is_saved(&self, ticket: &Ticket) -> bool {
        !self.folder.is_pending(PULLING, &ticket.file)
    }

    /// The pull is over, and what it has brought is recorded.
    pub(super) fn close(&mut self, Ticket { file, .. }: Ticket) {
        let Some(intent) = self.intents.get_mut(&file) else { return };
        intent.open -= 1;
        if intent.open == 0 {
            self.intents.remove(&file);
            self.folder.change(PULLING, &file, None);
        }
    }

    pub(super) fn add(&mut self, image: &Image, repository: String, login: Option<&Login>) {
        self.edit(image, |record| record.add(repository, login));
    }

    /// Notes how each new image came, and forgets those that are gone. `images` are all there are.
    pub(super) fn survey(&mut self, images: &[Image]) {
        let mut present = BTreeSet::new();
        for image in images {
            let file = file_name(&image.id);
            if self.is_unaccounted_for(image) {
                let named = repositories(image);
                if self.preloaded.insert(file.clone(), named.clone()).as_ref() != Some(&named) {
                    let content =
                        json!({"version": 1, "imageRef": image.id, "repositories": named});
                    self.folder.change(PRELOADED, &file, Some(content));
                }
            } else if !self.records.contains_key(&file) {
                self.edit(image, |_| {});
            }
            present.insert(file);
        }
        for (file, _) in self.records.extract_if(.., |file, _| !present.contains(file)) {
            self.folder.change(PULLED, &file, None);
        }
        for (file, _) in self.preloaded.extract_if(.., |file, _| !present.contains(file)) {
            self.folder.change(PRELOADED, &file, None);
        }
        let is_over = |_: &String, intent: &mut Intent| {
            Arc::strong_count(&intent.waiting) == 1
                && intent.abandoned.get_or_insert_with(Instant::now).elapsed() >= AFTERMATH
        };
        for (file, _) in self.intents.extract_if(.., is_over) {
            self.folder.change(PULLING, &file, None);
        }
    }

    /// Whether no pull of the agent's is known to have brought it.
    fn is_unaccounted_for(&self, image: &Image) -> bool {
        !self.records.contains_key(&file_name(&image.id))
            && !self.intents.iter().any(|(file, intent)| intent.may_bring(file, image))
    }

    fn edit(&mut self, image: &Image, edit: impl FnOnce(&mut Record)) {
        let file = file_name(&image.id);
        let record = self.records.entry(file.clone()).or_default();
        let before = record.clone();
        record.image_ref.clone_from(&image.id);
        edit(record);
        if *record != before {
            self.folder.change(PULLED, &file, Some(encode(record)));
        }
    }
}

impl Intent {
    fn new(name: Option<ImageName>, open: usize) -> Self {
        Self { name, open, waiting: Arc::default(), abandoned: None }
    }

    fn may_bring(&self, file: &str, image: &Image) -> bool {
        let fits = |found: ImageName| match &self.name {
            Some(name) => name.may_resolve_to(&found),
            None => found.spellings().any(|spelling| file_name(&spelling) == file),
        };
        // containerd knows a new image by its ID before it has named it.
        image.names.is_empty() || names(image).any(fits)
    }
}

fn names(image: &Image) -> impl Iterator<Item = ImageName> {
    image.names.iter().filter_map(|name| ImageName::parse(name).ok())
}

fn repositories(image: &Image) -> BTreeSet<String> {
    names(image).map(|name| name.repository()).collect()
}

fn encode(Record { image_ref, credential_mapping }: &Record) -> Value {
    let record = json!({
        "lastUpdatedTime": api_time(Timestamp::now()),
        "imageRef": image_ref,
        "credentialMapping": credential_mapping,
    });
    of_kubelet("ImagePulledRecord", record)
}
