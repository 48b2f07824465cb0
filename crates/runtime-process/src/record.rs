//! What this runtime adds to the records of its containers.

use std::path::PathBuf;

use podwright_host::cgroup::Leaf;
use podwright_supervisor::{LAUNCH_FILE, Options, Record};
use serde::{Deserialize, Serialize};

use crate::mount_points;

/// What a run has on the host.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Footprint {
    pub(crate) cgroups: Leaf,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) mount_points: Vec<PathBuf>,
}

impl Footprint {
    /// Removes it, once none of the run's processes is left. It blocks.
    pub(crate) fn release(&self) {
        self.cgroups.remove();
        mount_points::remove_unused(&self.mount_points);
    }
}

/// How to start a container.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) command: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) working_dir: String,
    pub(crate) switch_user: bool,
    pub(crate) no_new_privileges: bool,
    pub(crate) binds: Vec<Bind>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) options: Options,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bind {
    pub(crate) source: PathBuf,
    pub(crate) target: PathBuf,
    pub(crate) read_only: bool,
}

fn is_default(options: &Options) -> bool {
    *options == Options::default()
}

impl Record for Launch {
    const FILE: &str = LAUNCH_FILE;
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use podwright_supervisor::{ContainerRecord, SandboxRecord, State};

    use super::*;

    fn assert_loses_nothing<T: Record>(source: &Path) {
        let folder = tempfile::tempdir().unwrap();
        T::read(source).unwrap().unwrap().write(folder.path()).unwrap();
        let json = |folder: &Path| -> serde_json::Value {
            serde_json::from_slice(&fs::read(folder.join(T::FILE)).unwrap()).unwrap()
        };
        assert_eq!(json(folder.path()), json(source));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "a draft is left");
    }

    /// Those in `recorded` are what the first release wrote for a pod with a sidecar, with other
    /// paths and another boot's ID.
    #[tokio::test]
    async fn version_1_is_read_in_full() {
        const UID: &str = "75edd2c80acdae3966b87abc27ca6a60";
        let written = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v1"));
        let recorded = written.join("recorded");
        let runtime = crate::ProcessRuntime::new(crate::Config::new(&recorded));
        let pod = podwright_runtime::Runtime::observe(&runtime, UID, &Default::default()).await;
        let pod = pod.unwrap();
        let ([sandbox], [first, second]) = (&pod.sandboxes[..], &pod.runs[..]) else {
            panic!("not one sandbox and two runs")
        };
        let folder = |id: &str| recorded.join(UID).join(&id[UID.len() + 1..]);
        for folder in [written, &folder(&first.id), &folder(&second.id)] {
            assert_loses_nothing::<ContainerRecord<Footprint>>(folder);
            assert_loses_nothing::<State>(folder);
        }
        for (sandbox, launch) in [(written, written), (&folder(&sandbox.id), &recorded)] {
            assert_loses_nothing::<SandboxRecord>(sandbox);
            assert_loses_nothing::<Launch>(launch);
        }
    }
}
