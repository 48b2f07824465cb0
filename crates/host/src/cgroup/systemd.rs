//! Slices, by way of systemd's D-Bus API on its private socket, which needs no bus daemon.
//!
//! No job is waited for. systemd starts a slice and applies its limits before any scope in it.

mod peer;

use std::{borrow::Cow, io, path::Path, time::Duration};

use tokio::time::timeout;
use zbus::{DynamicType, Message, Variant};

use self::peer::Peer;
use super::limits::Limits;

/// systemd answers nothing while it reloads.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const CHECK_TIME: Duration = Duration::from_secs(5);
/// Only root may use it. `systemctl` does.
const SOCKET: &str = "/run/systemd/private";

type Properties = Vec<(&'static str, Variant<'static>)>;

/// Connects on first use.
pub(super) struct Systemd {
    socket: Cow<'static, str>,
    peer: Option<Peer>,
    cgroup_v2: bool,
}

impl Systemd {
    pub(super) fn new(cgroup_v2: bool) -> Self {
        Self { socket: SOCKET.into(), peer: None, cgroup_v2 }
    }

    /// Starts a transient slice, unless it exists. The properties are those that the kubelet gives.
    pub(super) async fn start(&mut self, path: &str) -> io::Result<()> {
        let unit = unit_at(path);
        let io_accounting = if self.cgroup_v2 { "IOAccounting" } else { "BlockIOAccounting" };
        let mut properties: Properties = vec![
            ("Description", format!("Kubernetes pods in {unit}").into()),
            ("Wants", vec![parent_unit(path).to_owned()].into()),
            // Or else a shutdown would stop the slice before its pods have had their time.
            ("DefaultDependencies", false.into()),
        ];
        let accounts = ["MemoryAccounting", "CPUAccounting", io_accounting, "TasksAccounting"];
        properties.extend(accounts.map(|name| (name, true.into())));
        let auxiliary_units: Vec<(&str, Properties)> = Vec::new();
        let arguments = (unit, "replace", properties, auxiliary_units);
        self.call("StartTransientUnit", unit, &arguments, Some("UnitExists")).await
    }

    pub(super) async fn limit(&mut self, path: &str, limits: Limits) -> io::Result<()> {
        let properties = limits.properties(self.cgroup_v2).into_iter();
        let properties: Properties = properties.map(|(name, it)| (name, it.into())).collect();
        let (unit, until_reboot) = (unit_at(path), true);
        self.call("SetUnitProperties", unit, &(unit, until_reboot, properties), None).await
    }

    pub(super) async fn stop(&mut self, path: &str) -> io::Result<()> {
        let unit = unit_at(path);
        self.call("StopUnit", unit, &(unit, "replace"), Some("NoSuchUnit")).await
    }

    async fn call(
        &mut self,
        method: &str,
        unit: &str,
        arguments: &(impl serde::Serialize + DynamicType + Sync),
        harmless_error: Option<&str>,
    ) -> io::Result<()> {
        let call = async {
            let call = Message::method_call("/org/freedesktop/systemd1", method)
                .destination("org.freedesktop.systemd1")
                .interface("org.freedesktop.systemd1.Manager");
            let call = call.build(arguments).map_err(io::Error::other)?;
            // Kept only once the call has its answer, which the next would take for its own.
            let mut peer = match self.peer.take() {
                Some(peer) => peer,
                None => Peer::connect(&self.socket).await?,
            };
            let refusal = peer.call(&call).await?;
            self.peer = Some(peer);
            refusal
                .filter(|it| harmless_error.is_none_or(|name| !it.name.ends_with(name)))
                .map_or(Ok(()), |it| Err(io::Error::other(format!("{}: {}", it.name, it.message))))
        };
        let outcome = within(TIME_LIMIT, call).await;
        outcome.map_err(|why| io::Error::other(format!("systemd's {method} of {unit}: {why}")))
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {limit:?}"));
    timeout(limit, work).await.map_err(late)?
}

fn unit_at(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn parent_unit(path: &str) -> &str {
    path.rsplit('/').nth(1).filter(|name| !name.is_empty()).unwrap_or("-.slice")
}

/// Why the systemd driver cannot work on this machine, with the cure.
pub async fn problem() -> Option<String> {
    if !Path::new("/run/systemd/system").is_dir() {
        let why = "the driver is systemd, which does not run this machine; choose cgroupfs, in \
                   cgroupDriver and for the runtime";
        return Some(why.into());
    }
    let why = within(CHECK_TIME, Peer::connect(SOCKET)).await.err()?;
    Some(format!("the systemd driver cannot reach systemd: {why}; run as root, with its {SOCKET}"))
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;

    use super::*;

    const SLICE: &str = "/kubepods.slice/kubepods-poda.slice";

    fn at_socket(socket: &Path) -> Systemd {
        Systemd { socket: socket.display().to_string().into(), ..Systemd::new(true) }
    }

    #[tokio::test]
    async fn slices_are_managed_without_a_bus() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("private");
        let errors = [None, Some("UnitExists"), None, Some("NoSuchUnit"), Some("NoSuchUnit")];
        let server = peer::serve(UnixListener::bind(&socket).unwrap(), &errors);
        let mut systemd = at_socket(&socket);
        let client = async {
            systemd.start(SLICE).await.unwrap();
            systemd.start(SLICE).await.unwrap();
            systemd.limit(SLICE, Limits::of_shares(2)).await.unwrap();
            systemd.stop(SLICE).await.unwrap();
            systemd.limit(SLICE, Limits::of_shares(2)).await.unwrap_err().to_string()
        };
        let (methods, error) = tokio::join!(server, client);
        let (start, limit) = ("StartTransientUnit", "SetUnitProperties");
        assert_eq!(methods, [start, start, limit, "StopUnit", limit]);
        assert!(error.contains("kubepods-poda.slice") && error.contains("refused"), "{error}");
    }

    #[tokio::test]
    async fn a_missing_socket_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let error = at_socket(&folder.path().join("private")).stop(SLICE).await.unwrap_err();
        assert!(error.to_string().contains("/private: No such file"), "{error}");
    }

    #[test]
    fn a_slices_parent_is_the_one_above_it() {
        let pod = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice";
        assert_eq!(parent_unit(pod), "kubepods-burstable.slice");
        assert_eq!(parent_unit("/kubepods.slice"), "-.slice");
    }
}
