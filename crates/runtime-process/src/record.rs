//! What is kept on disk. A supervisor outlives upgrades of the agent, so all of it has a version.

use std::{
    fs, io,
    net::IpAddr,
    path::{Path, PathBuf},
};

use k8s_openapi::{api::core::v1::LifecycleHandler, jiff::Timestamp};
use podwright_core::file::{self, at};
use podwright_host::cgroup::Leaf;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{errors::found, mount_points, processes::Process};

/// Raise it for a change that an older reader would misread. A new optional field is none.
const VERSION: u32 = 1;

/// A file in the folder of a sandbox or a container.
pub(crate) trait Record: Serialize + DeserializeOwned {
    const FILE: &str;

    fn read(folder: &Path) -> io::Result<Option<Self>> {
        let path = folder.join(Self::FILE);
        let bytes = found(fs::read(&path)).map_err(at(&path))?;
        bytes.map(|bytes| decode(&bytes)).transpose().map_err(at(&path))
    }

    /// A reader sees the old record or the new one, even after a power cut.
    fn write(&self, folder: &Path) -> io::Result<()> {
        let path = folder.join(Self::FILE);
        // Two readers may end a run at once.
        let draft = path.with_extension(format!("{:08x}.tmp", fastrand::u32(..)));
        file::replace_by_way_of(&draft, &path, &encode(self)?, 0o600)
    }
}

/// A pod's sandbox, which is no more than this record.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SandboxRecord {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) source: String,
    pub(crate) attempt: u32,
    pub(crate) created_at: Nanos,
    pub(crate) boot_id: String,
    pub(crate) stopped: bool,
    pub(crate) ips: Vec<IpAddr>,
    pub(crate) grace_seconds: Option<u64>,
    pub(crate) pre_stop: Vec<(String, LifecycleHandler)>,
    /// In the order of starting.
    pub(crate) sidecars: Vec<String>,
}

/// What never changes about one run of a container.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ContainerRecord {
    pub(crate) sandbox_id: String,
    pub(crate) name: String,
    pub(crate) attempt: u32,
    pub(crate) crash_streak: u32,
    pub(crate) image: Option<String>,
    pub(crate) boot_id: String,
    pub(crate) user: User,
    pub(crate) log_path: PathBuf,
    pub(crate) termination_log: Option<PathBuf>,
    pub(crate) cgroups: Leaf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) log_limits: Option<LogLimits>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) mount_points: Vec<PathBuf>,
}

impl ContainerRecord {
    /// Removes what the run had on the host, once none of its processes is left. It blocks.
    pub(crate) fn release(&self) {
        self.cgroups.remove();
        mount_points::remove_unused(&self.mount_points);
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LogLimits {
    pub(crate) size: u64,
    pub(crate) files: usize,
}

impl LogLimits {
    /// The kubelet's.
    pub(crate) const DEFAULT: Self = Self { size: 10 << 20, files: 5 };
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: Vec<u32>,
}

/// How to start a container. It may hold secrets, so the supervisor deletes it once it is read.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) command: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) working_dir: String,
    pub(crate) switch_user: bool,
    pub(crate) no_new_privileges: bool,
    pub(crate) binds: Vec<Bind>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bind {
    pub(crate) source: PathBuf,
    pub(crate) target: PathBuf,
    pub(crate) read_only: bool,
}

/// How far a run has come. Only its supervisor writes it, for as long as that lives.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) started_at: Option<Nanos>,
    pub(crate) process: Option<Process>,
    pub(crate) end: Option<End>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct End {
    pub(crate) code: i32,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) finished_at: Nanos,
}

impl End {
    pub(crate) const START_ERROR: &str = "StartError";

    pub(crate) fn now(code: i32, reason: &str, message: String) -> Self {
        Self { code, reason: reason.into(), message, finished_at: Nanos::now() }
    }
}

impl Record for SandboxRecord {
    const FILE: &str = "sandbox.json";
}

impl Record for ContainerRecord {
    const FILE: &str = "container.json";
}

impl Record for Launch {
    const FILE: &str = "launch.json";
}

impl Record for State {
    const FILE: &str = "state.json";
}

/// Nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Nanos(i64);

impl Nanos {
    pub(crate) fn now() -> Self {
        Self(Timestamp::now().as_nanosecond().try_into().unwrap_or(i64::MAX))
    }

    pub(crate) fn time(self) -> Timestamp {
        Timestamp::from_nanosecond(self.0.into()).unwrap_or_default()
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    data: Option<T>,
}

/// One line of JSON.
pub(crate) fn encode(data: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Envelope { version: VERSION, data: Some(data) })?;
    line.push(b'\n');
    Ok(line)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let Envelope::<&RawValue> { version, data } = serde_json::from_slice(bytes)?;
    if version > VERSION {
        return Err(io::Error::other(format!(
            "it has format version {version}, and this program reads up to version {VERSION}; \
             use the newer release that wrote it"
        )));
    }
    Ok(serde_json::from_str(data.map_or("null", RawValue::get))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixture, observe::PodRecords, store::Store};

    fn assert_loses_nothing<T: Record>(source: &Path) {
        let folder = tempfile::tempdir().unwrap();
        T::read(source).unwrap().unwrap().write(folder.path()).unwrap();
        let json = |folder: &Path| -> serde_json::Value {
            serde_json::from_slice(&fs::read(folder.join(T::FILE)).unwrap()).unwrap()
        };
        assert_eq!(json(folder.path()), json(source));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "a draft is left");
    }

    #[test]
    fn version_1_is_read_in_full() {
        let (written, recorded) = (fixture::folder(), Store(fixture::folder().join("recorded")));
        let pod = PodRecords::read(&recorded, "75edd2c80acdae3966b87abc27ca6a60").unwrap();
        let ([(sandbox, _)], [(first, _), (second, _)]) = (&pod.sandboxes[..], &pod.runs[..])
        else {
            panic!("not one sandbox and two runs")
        };
        for folder in [written, &first.folder, &second.folder] {
            assert_loses_nothing::<ContainerRecord>(folder);
            assert_loses_nothing::<State>(folder);
        }
        for (sandbox, launch) in [(written, written), (&sandbox.folder, &recorded.0)] {
            assert_loses_nothing::<SandboxRecord>(sandbox);
            assert_loses_nothing::<Launch>(launch);
        }
    }

    #[test]
    fn a_newer_or_damaged_record_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        for (content, cause) in
            [(r#"{"version": 2, "other": []}"#, "format version 2"), (r#"{"version": 1, "#, "EOF")]
        {
            fs::write(folder.path().join(State::FILE), content).unwrap();
            let error = State::read(folder.path()).unwrap_err().to_string();
            assert!(error.contains("state.json") && error.contains(cause), "{error}");
        }
    }
}
