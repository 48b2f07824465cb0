//! The defaults of `--runtime process`, and of the built-in runtime without root.

use std::path::Path;

use podwright_host::limits;
use serde_json::{Map, Value};

/// Replaces those of the kubelet's defaults that only suit root on a machine of its own.
pub(super) fn add_defaults(config: &mut Map<String, Value>, root_dir: &Path, is_rootless: bool) {
    let mut default = |key: &str, value: Value| _ = config.entry(key).or_insert(value);
    default("podLogsDir", root_dir.join("logs/pods").to_string_lossy().into());
    default("failSwapOn", false.into());
    default("evictionHard", Map::new().into());
    default("healthzPort", 0.into());
    if is_rootless || !nix::unistd::geteuid().is_root() {
        default("oomScoreAdj", limits::oom_score_adj().into());
    }
}
