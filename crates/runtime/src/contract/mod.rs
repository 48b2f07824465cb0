//! The rules of [`Runtime`], as a test suite that any implementation can run.
//!
//! ```no_run
//! # use std::sync::Arc;
//! # use podwright_runtime::{Runtime, contract::Contract};
//! # async fn test(new_runtime: fn() -> Arc<dyn Runtime>, scratch: &std::path::Path) {
//! let violations = Contract::new(new_runtime, "busybox", scratch).run().await;
//! assert_eq!(violations, []);
//! # }
//! ```

mod checks;
mod subject;

use std::{path::PathBuf, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PodSpec;

use self::subject::Subject;
use super::Runtime;

/// Long enough for a machine under heavy load. Only a failing check waits it out.
const DEADLINE: Duration = Duration::from_secs(120);

/// The suite. Each check runs real commands in a pod of its own, on the host's network and from
/// the source `api`, and removes it again. No manager may be using the runtime meanwhile.
pub struct Contract {
    connect: Box<dyn Fn() -> Arc<dyn Runtime>>,
    image: String,
    scratch: PathBuf,
    spec: PodSpec,
}

/// A rule that the runtime broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{check}: {why}")]
pub struct Violation {
    check: &'static str,
    why: String,
}

impl Violation {
    /// The name of the check that failed, by which a caller can excuse a known gap.
    pub fn check(&self) -> &str {
        self.check
    }
}

impl Contract {
    /// `connect` gives the runtime as a newly started agent would have it. `image` must have `sh`,
    /// `cat`, `mkdir` and `sleep`. The logs go to `scratch`, an absolute path.
    pub fn new(
        connect: impl Fn() -> Arc<dyn Runtime> + 'static,
        image: impl Into<String>,
        scratch: impl Into<PathBuf>,
    ) -> Self {
        let spec = PodSpec { host_network: Some(true), ..PodSpec::default() };
        Self { connect: Box::new(connect), image: image.into(), scratch: scratch.into(), spec }
    }

    /// Changes the pods' spec, for a runtime that would refuse it. Its containers are replaced.
    #[must_use]
    pub fn with_spec(mut self, change: impl FnOnce(&mut PodSpec)) -> Self {
        change(&mut self.spec);
        self
    }

    /// Runs every check, and returns the rules that were broken.
    pub async fn run(&self) -> Vec<Violation> {
        let mut violations = Vec::new();
        for (check, run) in checks::ALL {
            let mut subject = Subject::new(self);
            let outcome = in_time(async {
                subject.start().await?;
                run(&mut subject).await
            });
            let outcome = outcome.await;
            if let Err(why) = outcome.and(in_time(subject.remove()).await) {
                violations.push(Violation { check, why: why.to_string() });
            }
        }
        violations
    }
}

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

async fn in_time(work: impl Future<Output = Outcome>) -> Outcome {
    tokio::time::timeout(DEADLINE, work).await.map_err(|_| "it did not finish in time")?
}

fn expect<T: PartialEq + std::fmt::Debug>(what: &str, found: T, wanted: T) -> Outcome {
    if found == wanted { Ok(()) } else { Err(format!("{what}: {found:?}, not {wanted:?}").into()) }
}
