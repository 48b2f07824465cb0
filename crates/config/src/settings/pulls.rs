//! The bounds on image pulls.

use super::keys::Keys;

const PARALLEL: &str = "maxParallelImagePulls";

pub(super) fn read(keys: &mut Keys, pods: &mut pod_manager::Config) {
    let parallel = keys.count(PARALLEL, 1).map(|pulls| pulls as usize);
    let serial = keys.boolean("serializeImagePulls");
    if serial == Some(true) && parallel.is_some_and(|pulls| pulls > 1) {
        keys.problem(PARALLEL, "it cannot be above 1 while serializeImagePulls is true");
    }
    pods.max_parallel_image_pulls = match serial {
        Some(true) => Some(1),
        Some(false) => parallel,
        None => parallel.or(pods.max_parallel_image_pulls),
    };
    let (rate, burst) = (keys.count("registryPullQPS", 0), keys.count("registryBurst", 1));
    pods.image_pulls_per_second = rate.unwrap_or(pods.image_pulls_per_second);
    pods.image_pull_burst = burst.unwrap_or(pods.image_pull_burst);
}
