//! The agent's own process limits. A container may lack the right to change them, which is no reason to stop.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::{debug, warn};

use crate::pseudo_file::first_of;

const OOM_SCORE_ADJ: &str = "/proc/self/oom_score_adj";

/// Each container and connection takes a descriptor. Settles for the hard limit if it must.
pub fn raise_open_files(wanted: u64) {
    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        let wanted = nix::libc::rlim_t::try_from(wanted).unwrap_or(hard).max(soft);
        setrlimit(Resource::RLIMIT_NOFILE, wanted, wanted.max(hard))
            .or_else(|_| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
    });
    if let Err(error) = raised {
        debug!("cannot raise the limit on open files: {error}");
    }
}

/// A failure is only logged.
pub fn set_oom_score_adj(score: i64) {
    if let Err(error) = std::fs::write(OOM_SCORE_ADJ, score.to_string()) {
        warn!("cannot apply oomScoreAdj {score}, which takes CAP_SYS_RESOURCE: {error}");
    }
}

/// That of this process, or 0 if it cannot be read.
pub fn oom_score_adj() -> i64 {
    first_of(&[OOM_SCORE_ADJ]).parse().unwrap_or(0)
}
