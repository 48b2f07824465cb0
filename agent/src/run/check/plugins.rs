//! The CSI drivers and other plugins that offer themselves to the node.

use podwright_config::Settings;
use podwright_plugins::Registry;

use super::report::Section;

pub(super) async fn check(settings: &Settings) -> Section {
    let mut section = Section::new("plugins");
    match Registry::new(&settings.pods.root_dir).list().await {
        Ok(sockets) => {
            let mut found = Vec::new();
            for (socket, answer) in sockets {
                match answer {
                    Ok(plugin) => found.push(format!("{} ({})", plugin.name, plugin.r#type)),
                    Err(error) => {
                        section.warn(&format!("{} does not answer: {error}", socket.display()))
                    }
                }
            }
            found.sort_unstable();
            found.dedup();
            section.fine(&if found.is_empty() {
                "none is installed".into()
            } else {
                found.join(", ")
            });
        }
        Err(error) => section.problem(&format!("cannot look for CSI drivers: {error}")),
    }
    section
}
