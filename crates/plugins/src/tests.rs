use std::{fs, path::Path, sync::Arc, time::Duration};

use podwright_grpc::{serve, unary};
use tokio::{net::UnixListener, sync::watch, time::timeout};

use crate::{registration::*, *};

#[derive(Default)]
struct Recorder {
    endpoints: Registered<String>,
    log: watch::Sender<Vec<String>>,
}

impl Recorder {
    fn note(&self, line: String) {
        self.log.send_modify(|log| log.push(line));
    }

    async fn next(&self, count: usize) -> Vec<String> {
        let mut log = self.log.subscribe();
        timeout(Duration::from_secs(60), log.wait_for(|it| it.len() >= count))
            .await
            .unwrap()
            .unwrap();
        self.log.send_replace(Vec::new())
    }

    fn plug(self: &Arc<Self>, socket: &Path, kind: &str, endpoint: &str) {
        fs::create_dir_all(socket.parent().unwrap()).unwrap();
        let (r#type, name, endpoint) = (kind.into(), "disk".into(), endpoint.into());
        let (info, recorder) =
            (PluginInfo { r#type, name, endpoint, ..Default::default() }, self.clone());
        tokio::spawn(serve(UnixListener::bind(socket).unwrap(), move |call| {
            let (info, recorder) = (info.clone(), recorder.clone());
            async move {
                if call.path() == GET_INFO.path {
                    return unary(&call, async |()| Ok(info)).await;
                }
                let told = async |status: RegistrationStatus| {
                    recorder.note(format!("{} told {:?}", info.endpoint, status.error));
                    Ok(())
                };
                unary(&call, told).await
            }
        }));
    }
}

#[async_trait]
impl Handler for Recorder {
    async fn register(&self, plugin: &Plugin) -> Result<(), HandlerError> {
        self.endpoints.insert(plugin, plugin.endpoint.display().to_string().into());
        Ok(())
    }

    async fn deregister(&self, plugin: &Plugin) {
        self.endpoints.remove(plugin);
        self.note(format!("{} left", plugin.endpoint.display()));
    }

    fn synced(&self) {
        self.note("synced".into());
    }
}

#[tokio::test]
async fn plugins_come_and_go_beside_one_that_hangs() {
    let (root, recorder) = (tempfile::tempdir().unwrap(), Arc::<Recorder>::default());
    let dir = root.path().join("plugins_registry");
    let serving = || recorder.endpoints.get("disk").map(|it| it.to_string());
    recorder.plug(&dir.join("old.sock"), "Disk", "old");
    drop(UnixListener::bind(dir.join("dead.sock")).unwrap());
    tokio::spawn(Registry::new(root.path()).with("Disk", recorder.clone()).run());
    assert_eq!(recorder.next(2).await, [r#"old told """#, "synced"]);

    let _hangs = UnixListener::bind(dir.join("hung.sock")).unwrap();
    recorder.plug(&dir.join(".hidden.sock"), "Disk", "hidden");
    recorder.plug(&dir.join("below/new.sock"), "Disk", "new");
    assert_eq!(
        (recorder.next(1).await, serving()),
        (vec![r#"new told """#.into()], Some("new".into()))
    );
    fs::remove_dir_all(dir.join("below")).unwrap();
    assert_eq!((recorder.next(1).await, serving()), (vec!["new left".into()], Some("old".into())));

    fs::remove_dir_all(&dir).unwrap_or_default();
    assert_eq!((recorder.next(1).await, serving()), (vec!["old left".into()], None));
    recorder.plug(&dir.join("odd.sock"), "Tape", "odd");
    assert_eq!(recorder.next(1).await[0], r#"odd told "no handler for plugins of type \"Tape\"""#);
}
