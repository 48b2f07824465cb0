//! Creates a container: its mounts, its bundle and its records. It all blocks.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use podwright_core::file::at;
use podwright_runtime::{ContainerSpec, FoundContainer, Image, SandboxSpec};
use podwright_supervisor::{Backend, ContainerRecord, Entry, Record, Store};

use crate::{
    node::{Details, Node, described, make_private_dir, wipe},
    rootfs::Overlays,
    sandbox::namespaces::Kind,
    spec::{self, Inputs},
    supervisor::Launch,
};

impl Node {
    pub(crate) fn create_container(
        &self,
        store: &Store,
        sandbox: &SandboxSpec,
        spec: &ContainerSpec,
    ) -> io::Result<String> {
        let sandbox_entry = store.entry(&spec.sandbox_id).filter(|it| self.is_intact(it));
        let sandbox_entry =
            sandbox_entry.ok_or_else(|| io::Error::other("the sandbox is not running"))?;
        let entry = store.create(&sandbox_entry.uid)?;
        // What a crash leaves here goes with the sandbox, and the entry with the pod.
        let bundle = self.run_dir(&spec.sandbox_id).join(&entry.id);
        let created = self.fill(store, [&sandbox_entry, &entry], &bundle, sandbox, spec);
        created.inspect_err(|_| drop(wipe(&bundle).and_then(|()| entry.remove())))?;
        Ok(entry.id)
    }

    fn fill(
        &self,
        store: &Store,
        [sandbox_entry, entry]: [&Entry; 2],
        bundle: &Path,
        sandbox: &SandboxSpec,
        spec: &ContainerSpec,
    ) -> io::Result<()> {
        let installed = self.tool(&sandbox.handler)?;
        let image = self.images()?.lease(&spec.image.id, &entry.folder).map_err(described)?;
        make_private_dir(bundle, sandbox.user_namespace)?;
        let users = sandbox.user_namespace.map(|range| {
            File::open(self.pin(&spec.sandbox_id, Kind::User)).map(|it| (it, range.host_id))
        });
        let is_rootless = self.config.is_rootless();
        let overlays = &Overlays { bundle, users: users.transpose()?, is_rootless };
        let rootfs = &overlays.mount(spec::ROOTFS, &image.layers, Some(&entry.folder))?;
        let inputs = Inputs {
            node: self,
            installed,
            store,
            sandbox_entry,
            entry,
            sandbox,
            spec,
            image: &image.config,
            overlays,
            rootfs,
        };
        let built = inputs.build()?;
        let path = bundle.join(spec::FILE);
        fs::write(&path, serde_json::to_vec(&built.spec)?).map_err(at(&path))?;

        Launch { id: entry.id.clone(), options: built.options }.write(&entry.folder)?;
        let (image_name, image_digest) = names(&image.image, spec.container.image.as_deref());
        let details = Details {
            tool: installed.tool.clone(),
            bundle: bundle.into(),
            cgroup: built.cgroup,
            image_name,
            image_digest,
            round: spec.round,
            volume_images: spec.volume_images(),
            recursive_read_only_mounts: built.recursive_read_only_mounts,
            devices: spec.allocation.annotations.get(FoundContainer::DEVICES).cloned(),
        };
        ContainerRecord::new(sandbox, spec, built.user, self.config.log_limits, details)
            .write(&entry.folder)
    }
}

/// A tag and a digest for a container's status. Of several, those that the pod asked for.
fn names(image: &Image, asked: Option<&str>) -> (String, String) {
    let asked = asked.unwrap_or_default();
    let (digests, tags): (Vec<_>, Vec<_>) = image.names.iter().partition(|it| it.contains('@'));
    let is_asked = |name: &&&String| {
        name.trim_end_matches(":latest").ends_with(asked) || name.ends_with(asked)
    };
    let tag = tags.iter().find(is_asked).or(tags.first());
    let repository = tag.and_then(|tag| Some(format!("{}@", tag.rsplit_once(':')?.0)));
    let of_tag = |name: &&&String| repository.as_ref().is_some_and(|it| name.starts_with(it));
    let digest = digests.iter().find(is_asked).or(digests.iter().find(of_tag)).or(digests.first());
    let or_id = |name: Option<&&String>| name.map_or(&image.id, |it| it).clone();
    (or_id(tag), or_id(digest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_shows_the_names_that_the_pod_asked_for() {
        let all = ["r/a@sha256:1", "r/b@sha256:2", "r/a:1", "r/b:latest"].map(String::from);
        let image = Image { id: "sha256:0".into(), names: all.into(), ..Image::default() };
        assert_eq!(names(&image, Some("b")), ("r/b:latest".into(), "r/b@sha256:2".into()));
        assert_eq!(names(&image, Some("r/b@sha256:2")).1, "r/b@sha256:2");
        assert_eq!(names(&Image { names: Vec::new(), ..image }, None).1, "sha256:0");
    }
}
