//! Records of another boot, for tests.

use std::{fs, io};

use serde_json::{Map, Value, json};

use crate::{
    Backend, ContainerRecord, Entry, Process, Record as _, SandboxRecord, State, Store, encode,
    record::{End, Nanos},
};

pub(crate) type Record = ContainerRecord<Map<String, Value>>;

/// A runtime that has nothing on the host.
pub(crate) struct Plain;

impl Backend for Plain {
    type Run = Map<String, Value>;

    fn kill(&self, _: &str, _: &Self::Run, _: Option<Process>) -> io::Result<()> {
        Ok(())
    }

    fn release(&self, _: &str, _: &Record) -> io::Result<()> {
        Ok(())
    }
}

fn entry(store: &Store, file: &str, record: &Value) -> Entry {
    let entry = store.create("u1").unwrap();
    fs::write(entry.folder.join(file), encode(record).unwrap()).unwrap();
    entry
}

/// A new sandbox of the pod `u1`.
pub(crate) fn sandbox(store: &Store) -> Entry {
    let record = json!({
        "namespace": "n", "name": "p", "source": "file", "attempt": 0, "created_at": 1,
        "boot_id": "b", "stopped": false, "ips": [], "pre_stop": [], "sidecars": [],
    });
    entry(store, SandboxRecord::FILE, &record)
}

/// A new container of that pod.
pub(crate) fn container(store: &Store, state: Option<State>) -> Entry {
    let record = json!({
        "sandbox_id": "s", "name": "c", "attempt": 2, "crash_streak": 0, "boot_id": "b",
        "user": {"uid": 0, "gid": 0, "groups": []}, "log_path": "/log",
    });
    let entry = entry(store, Record::FILE, &record);
    state.iter().for_each(|state| state.write(&entry.folder).unwrap());
    entry
}

pub(crate) fn running() -> State {
    State { started_at: Some(Nanos::now()), ..State::default() }
}

pub(crate) fn completed() -> State {
    State { end: Some(End::now(0, "Completed", String::new())), ..running() }
}
