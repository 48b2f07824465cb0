//! A container's variables, from the runtime's verbose status.

use podwright_runtime::{RuntimeError, Variables};
use serde_json::Value;

use crate::{client::Client, observe};

/// The variables that a container was created with, if the runtime shows them.
pub(crate) async fn read(client: &Client, id: &str) -> Result<Option<Variables>, RuntimeError> {
    let status = observe::container_status(client, id, true).await?;
    Ok(status.and_then(|status| variables_in(status.info.get("info")?)))
}

fn variables_in(info: &str) -> Option<Variables> {
    let info: Value = info.parse().ok()?;
    let entries = info["runtimeSpec"]["process"]["env"].as_array()?;
    let pairs = entries.iter().filter_map(|entry| entry.as_str()?.split_once('='));
    let mut all: Variables = pairs.map(|(name, value)| (name.into(), value.into())).collect();
    // containerd also shows the request, which tells the pod's variables from the image's.
    let request = &info["config"];
    if request.is_null() {
        return Some(all);
    }
    let asked = request["envs"].as_array().into_iter().flatten();
    Some(asked.filter_map(|variable| all.remove_entry(variable["key"].as_str()?)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_images_variables_are_left_out_where_the_request_is_shown() {
        let names = |request: &str| {
            let spec = r#""runtimeSpec": {"process": {"env": ["PATH=/bin", "A=b=c"]}}"#;
            Vec::from_iter(variables_in(&format!("{{{spec}{request}}}")).unwrap())
        };
        let own = ("A".to_owned(), "b=c".to_owned());
        assert_eq!(names(r#", "config": {"envs": [{"key": "A"}]}"#), std::slice::from_ref(&own));
        assert_eq!(names(""), [own, ("PATH".into(), "/bin".into())]);
        assert_eq!(variables_in("{}"), None);
    }
}
