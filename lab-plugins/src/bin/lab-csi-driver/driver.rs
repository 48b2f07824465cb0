//! What every call on a volume goes through: the faults, the ledger, and one call at a time.

use std::{collections::BTreeSet, io, sync::Mutex, time::Duration};

use podwright_core::sync::lock;
use podwright_grpc::Status;
use tokio::time::sleep;

use crate::{
    faults::{Faults, Moment},
    ledger::{Arguments, Ledger},
    options::Options,
    storage::Storage,
};

pub(crate) struct Driver {
    pub(crate) options: Options,
    pub(crate) storage: Storage,
    pub(crate) ledger: Ledger,
    pub(crate) faults: Faults,
    /// The volumes that have a call under way.
    busy: Mutex<BTreeSet<String>>,
}

pub(crate) struct Call<'a> {
    name: &'static str,
    volume: &'a str,
    is_exclusive: bool,
    arguments: Arguments,
}

impl<'a> Call<'a> {
    /// One that must have the volume to itself.
    pub(crate) fn exclusive(name: &'static str, volume: &'a str, arguments: Arguments) -> Self {
        Self { name, volume, is_exclusive: true, arguments }
    }

    pub(crate) fn concurrent(name: &'static str, volume: &'a str, arguments: Arguments) -> Self {
        Self { name, volume, is_exclusive: false, arguments }
    }
}

impl Driver {
    pub(crate) fn new(options: Options) -> io::Result<Self> {
        Ok(Self {
            storage: Storage::open(&options.folder, &options.root_dir)?,
            ledger: Ledger::open(&options.folder.join("ledger"))?,
            faults: Faults(options.folder.join("faults")),
            busy: Mutex::default(),
            options,
        })
    }

    pub(crate) async fn perform<T>(
        &self,
        call: Call<'_>,
        effect: impl FnOnce() -> Result<T, Status>,
    ) -> Result<T, Status> {
        let Call { name, volume, is_exclusive, .. } = call;
        if volume.is_empty() || volume.contains('/') || volume.starts_with('.') {
            return Err(self.violation(volume, &format!("{name} with no valid volume ID")));
        }
        if is_exclusive && !lock(&self.busy).insert(volume.to_owned()) {
            self.ledger.violation(volume, &format!("{name} while another call is under way"));
            return Err(Status::aborted("another call is under way for this volume"));
        }
        let mut under_way = UnderWay { driver: self, call, outcome: "abandoned".into() };
        let answer = async {
            if self.options.latency > 0 {
                sleep(Duration::from_millis(self.options.latency)).await;
            }
            self.faults.strike(name, Moment::BeforeEffect).await?;
            let answer = effect()?;
            self.faults.strike(name, Moment::AfterEffect).await.map(|()| answer)
        };
        let answer: Result<T, Status> = answer.await;
        under_way.outcome = match &answer {
            Ok(_) => "ok".into(),
            Err(status) => format!("{:?} ({})", status.code(), status.message()),
        };
        answer
    }

    /// Notes a breach of the protocol, and returns the answer to it.
    pub(crate) fn violation(&self, volume: &str, what: &str) -> Status {
        self.ledger.violation(volume, what);
        Status::failed_precondition(what)
    }
}

/// Ends a call, even one whose caller has hung up.
struct UnderWay<'a> {
    driver: &'a Driver,
    call: Call<'a>,
    outcome: String,
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let Call { name, volume, is_exclusive, arguments } = &self.call;
        self.driver.ledger.note(name, volume, &self.outcome, arguments);
        if *is_exclusive {
            lock(&self.driver.busy).remove(*volume);
        }
    }
}
