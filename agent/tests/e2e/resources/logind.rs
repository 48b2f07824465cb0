//! A real D-Bus daemon in the lab's own `/run`, with a stand-in for logind on it.

use std::{
    fs,
    io::Read,
    os::unix::net::UnixStream,
    sync::{Arc, Mutex, MutexGuard},
};

use futures_util::StreamExt;
use tokio::{
    process::{Child, Command},
    task::JoinSet,
};
use zbus::{Connection, Fd, Message, MessageStream, Variant, connection::Builder};

use crate::support::{ExclusiveLab, wait_for};

const SOCKET: &str = "/run/dbus/system_bus_socket";
const DROP_IN: &str = "/run/systemd/logind.conf.d/zz-podwright.conf";

pub(crate) struct Logind {
    bus: Connection,
    state: Arc<Mutex<State>>,
    _server: JoinSet<()>,
    _daemon: Child,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) max_delay_seconds: u64,
    pub(super) questions: u32,
    is_shutting_down: bool,
    /// Our end of each lock that was given out.
    locks: Vec<UnixStream>,
}

impl Logind {
    pub(crate) async fn start(lab: &ExclusiveLab) -> Self {
        let config = lab.path("run/dbus.conf");
        let policy = r#"<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>"#;
        let text = format!(
            r#"<busconfig><listen>unix:path={SOCKET}</listen><policy context="default">{policy}</policy></busconfig>"#
        );
        fs::write(&config, text).unwrap();
        fs::create_dir_all("/run/dbus").unwrap();
        let mut daemon = Command::new("dbus-daemon");
        daemon.arg("--nofork").arg("--config-file").arg(config).kill_on_drop(true);
        let _daemon = daemon.spawn().expect("dbus-daemon");
        let address = format!("unix:path={SOCKET}");
        let bus =
            wait_for("the bus", async || Builder::address(&*address).build().await.ok()).await;

        let state = Arc::new(Mutex::new(State { max_delay_seconds: 5, ..State::default() }));
        let (mut calls, replies, shared) = (MessageStream::from(&bus), bus.clone(), state.clone());
        let mut _server = JoinSet::new();
        _server.spawn(async move {
            while let Some(Ok(call)) = calls.next().await {
                let _caller_has_gone = answer(&replies, &call, &shared).await;
            }
        });
        for name in ["org.freedesktop.systemd1", "org.freedesktop.login1"] {
            bus.request_name(name).await.unwrap();
        }
        Self { bus, state, _server, _daemon }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn is_inhibited(&self) -> bool {
        // The end of the file means that the holder has closed it.
        self.state().locks.iter().any(|mut lock| lock.read(&mut [0]).is_err())
    }

    pub(crate) async fn prepare_for_shutdown(&self, is_shutting_down: bool) {
        self.state().is_shutting_down = is_shutting_down;
        self.signal(is_shutting_down).await;
    }

    pub(super) async fn signal(&self, value: bool) {
        let (object, manager) = ("/org/freedesktop/login1", "org.freedesktop.login1.Manager");
        let sent =
            self.bus.emit_signal(None::<&str>, object, manager, "PrepareForShutdown", &value).await;
        sent.unwrap();
    }
}

impl Drop for Logind {
    fn drop(&mut self) {
        [SOCKET, DROP_IN].into_iter().for_each(|file| drop(fs::remove_file(file)));
    }
}

async fn answer(bus: &Connection, call: &Message, state: &Mutex<State>) -> zbus::Result<()> {
    let (header, state) = (call.header(), || state.lock().unwrap());
    match header.member().map(|name| name.as_str()) {
        Some("Get") => {
            let (_, name): (String, String) = call.body().deserialize()?;
            state().questions += 1;
            let value = match name.as_str() {
                "PreparingForShutdown" => Variant::from(state().is_shutting_down),
                "InhibitDelayMaxUSec" => Variant::from(state().max_delay_seconds * 1_000_000),
                other => panic!("logind has no property {other}"),
            };
            bus.reply(&header, &value).await
        }
        Some("Inhibit") => {
            let (what, _, _, mode): (String, String, String, String) = call.body().deserialize()?;
            assert_eq!([what, mode], ["shutdown", "delay"]);
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            state().locks.push(ours);
            bus.reply(&header, &Fd::from(&theirs)).await
        }
        Some("KillUnit") => {
            let (unit, _, signal): (String, String, i32) = call.body().deserialize()?;
            assert_eq!((unit.as_str(), signal), ("systemd-logind.service", 1));
            let setting = fs::read_to_string(DROP_IN)?;
            let (_, seconds) = setting.split_once("[Login]\nInhibitDelayMaxSec=").unwrap();
            state().max_delay_seconds = seconds.trim().parse().unwrap();
            bus.reply(&header, &()).await
        }
        _ => Ok(()),
    }
}
