//! What is kept on disk. A supervisor outlives upgrades of the agent, so all of it has a version.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    net::IpAddr,
    path::{Path, PathBuf},
};

use k8s_openapi::{api::core::v1::LifecycleHandler, jiff::Timestamp};
use podwright_core::{
    containers::pre_stop,
    file::{self, at, found},
    pod::{PodExt, is_sidecar},
};
use podwright_host::boot_id;
use podwright_runtime::{ContainerSpec, SandboxSpec};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::processes::Process;

/// Raise it for a change that an older reader would misread. A new optional field is none.
const VERSION: u32 = 1;

/// A file that holds room for [`Record::write_last`].
pub(crate) const SPARE: &str = "spare";
pub(crate) const SPARE_SIZE: usize = 4096;

/// The record of how to start a container. It may hold secrets, so the supervisor deletes it once it
/// is read. For as long as it is there, the container is only created.
pub const LAUNCH_FILE: &str = "launch.json";

/// A file in the folder of a sandbox or a container.
pub trait Record: Serialize + DeserializeOwned {
    /// Its name.
    const FILE: &str;

    /// `None` if it is not there.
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

    /// The same for the last record of a folder. On a full disk it takes the room that was set aside
    /// for it, since a pod that cannot end cannot be evicted either.
    fn write_last(&self, folder: &Path) -> io::Result<()> {
        let is_full =
            |it: &io::Error| matches!(it.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let full = match self.write(folder) {
            Err(error) if is_full(&error) => error,
            outcome => return outcome,
        };
        let (spare, mut bytes) = (folder.join(SPARE), encode(self)?);
        bytes.resize(bytes.len().max(SPARE_SIZE), b' ');
        let write = || {
            let mut file = fs::File::options().write(true).open(&spare)?;
            file.write_all(&bytes).and_then(|()| file.sync_data())?;
            fs::rename(&spare, folder.join(Self::FILE))
        };
        write().map_err(|_| full)
    }
}

/// A pod's sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub struct SandboxRecord {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) source: String,
    pub(crate) attempt: u32,
    pub(crate) created_at: Nanos,
    pub(crate) boot_id: String,
    /// Whether it is stopped, or not yet started.
    pub stopped: bool,
    /// Its addresses, the primary one first.
    pub ips: Vec<IpAddr>,
    pub(crate) grace_seconds: Option<u64>,
    pub(crate) pre_stop: Vec<(String, LifecycleHandler)>,
    /// In the order of starting.
    pub(crate) sidecars: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) handler: String,
    /// The first host ID, and how many there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) user_namespace: Option<(u32, u32)>,
}

impl SandboxRecord {
    /// A sandbox that is ready now, with no address.
    pub fn new(spec: &SandboxSpec) -> Self {
        let pod = &spec.pod;
        let hooks =
            pod.all_containers().filter_map(|it| Some((it.name.clone(), pre_stop(it)?.clone())));
        let sidecars = pod.init_containers().iter().filter(|it| is_sidecar(it));
        let grace = pod.spec().termination_grace_period_seconds;
        Self {
            namespace: pod.namespace().into(),
            name: pod.name().into(),
            source: spec.source.as_str().into(),
            attempt: spec.attempt,
            created_at: Nanos::now(),
            boot_id: boot_id().into(),
            stopped: false,
            ips: Vec::new(),
            grace_seconds: grace.and_then(|it| it.try_into().ok()),
            pre_stop: hooks.collect(),
            sidecars: sidecars.map(|it| it.name.clone()).collect(),
            handler: spec.handler.clone(),
            user_namespace: spec.user_namespace.map(|it| (it.host_id, it.length)),
        }
    }
}

/// What never changes about one run of a container.
#[derive(Debug, Serialize, Deserialize)]
pub struct ContainerRecord<T> {
    /// The ID of its sandbox.
    pub sandbox_id: String,
    pub(crate) name: String,
    pub(crate) attempt: u32,
    pub(crate) crash_streak: u32,
    pub(crate) image: Option<String>,
    pub(crate) boot_id: String,
    /// Who its first process runs as.
    pub user: User,
    pub(crate) log_path: PathBuf,
    pub(crate) termination_log: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) log_limits: Option<LogLimits>,
    /// What only its runtime knows.
    #[serde(flatten)]
    pub own: T,
}

impl<T> ContainerRecord<T> {
    /// A run that is being created now.
    pub fn new(
        sandbox: &SandboxSpec,
        spec: &ContainerSpec,
        user: User,
        log_limits: LogLimits,
        own: T,
    ) -> Self {
        Self {
            sandbox_id: spec.sandbox_id.clone(),
            name: spec.container.name.clone(),
            attempt: spec.attempt,
            crash_streak: spec.crash_streak,
            image: spec.container.image.clone(),
            boot_id: boot_id().into(),
            user,
            log_path: sandbox.log_dir.join(&spec.log_path),
            termination_log: spec.termination_log.clone(),
            log_limits: Some(log_limits),
            own,
        }
    }
}

/// When a log is rotated. A container keeps what it was created with.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogLimits {
    /// The size in bytes at which it is.
    pub size: u64,
    /// How many files a log may have, the live one included.
    pub files: usize,
}

impl LogLimits {
    /// The kubelet's.
    pub const DEFAULT: Self = Self { size: 10 << 20, files: 5 };
}

/// Who a process runs as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// The user.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
}

/// How far a run has come. Only its supervisor writes it, for as long as that lives.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub(crate) started_at: Option<Nanos>,
    /// Its first process.
    pub process: Option<Process>,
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

impl<T: Serialize + DeserializeOwned> Record for ContainerRecord<T> {
    const FILE: &str = "container.json";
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

/// One line of JSON, with the format's version.
pub fn encode(data: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Envelope { version: VERSION, data: Some(data) })?;
    line.push(b'\n');
    Ok(line)
}

/// Refuses a newer format by name.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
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
