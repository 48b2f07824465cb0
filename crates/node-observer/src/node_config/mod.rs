//! Live configuration: `NodeConfig` objects change the [`Settings`] with no restart.
//!
//! The watches keep the last valid spec of each object, and this node's labels. Each setting is
//! then a named handler, which asks which object decides it.

mod setting;
mod spec;
mod state;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    future::ready,
    sync::{Arc, Mutex},
};

use futures_util::future::join_all;
use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::core::GroupVersionResource;
use resource_watch::{Accessor, ErrorKind, Event, Key, Query};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tracing::{Level, info};

use self::{
    setting::Setting,
    spec::Config,
    state::{Metrics, State},
};
use crate::{Blocker, BoxError, Context, Settings, lock};

/// The name of the part, and of its blocker.
pub(crate) const PART: &str = "node-config";

pub(crate) type SetLogLevel = Box<dyn Fn(Option<Level>) + Send + Sync>;

/// A `NodeConfig` or a Node. The spec stays JSON, so that a mistake in it can be reported.
#[derive(Deserialize, PartialEq)]
struct Object {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
}

pub(crate) struct NodeConfigs {
    flags: Settings,
    settings: watch::Sender<Settings>,
    set_log_level: SetLogLevel,
    state: Arc<Mutex<State>>,
}

impl NodeConfigs {
    pub(crate) fn new(settings: watch::Sender<Settings>, set_log_level: SetLogLevel) -> Self {
        let flags = *settings.borrow();
        Self { flags, settings, set_log_level, state: Arc::default() }
    }

    /// Drops `starting` once the settings are known.
    pub(crate) async fn run(self, context: Context, starting: Blocker) -> Result<(), BoxError> {
        let watch = |group, version, plural, query| {
            let resource = GroupVersionResource::gvr(group, version, plural);
            Accessor::dynamic(context.client.clone(), &resource, query)
        };
        let configs = watch("podwright.io", "v1alpha1", "nodeconfigs", Query::all());
        let node = watch("", "v1", "nodes", Query::all().name(&context.node));
        self.follow(configs, node, context, starting).await
    }

    async fn follow(
        self,
        configs: Accessor<Object>,
        node: Accessor<Object>,
        context: Context,
        starting: Blocker,
    ) -> Result<(), BoxError> {
        context.status.registry().register_collector(Box::new(Metrics(self.state.clone())));
        let (mut handlers, mut queues, this) = (Vec::new(), Vec::new(), &self);
        for setting in Setting::ALL {
            let handler = configs.handler(setting.name())?;
            queues.push(handler.queue());
            handlers.push(handler.run(move |_, _| {
                this.apply(setting);
                ready(Ok::<_, Infallible>(()))
            }));
        }
        // A handler looks at all objects, whatever the key.
        let reconsider = move || queues.iter().for_each(|queue| queue.add(Key::new("", "")));

        let known = Arc::new(Notify::new());
        let (state, changed, tell) = (self.state.clone(), reconsider.clone(), known.clone());
        configs.on_event(move |event| {
            match event {
                Event::Failed(error) if error.kind() != ErrorKind::NotFound => return,
                // Without the CRD there can be no NodeConfig.
                Event::Failed(_) => {}
                _ => {
                    remember(&mut lock(&state), event, &context);
                    changed();
                }
            }
            tell.notify_one();
        });
        let state = self.state.clone();
        node.on_event(move |event| {
            // A Node that is deleted keeps its settings, since its kubelet may register it again.
            let Some(node) = present(event).first() else { return };
            lock(&state).node_labels = node.metadata.labels.clone().unwrap_or_default();
            reconsider();
        });

        let work = async {
            tokio::join!(node.synced(), known.notified());
            Setting::ALL.into_iter().for_each(|setting| self.apply(setting));
            drop(starting);
            join_all(handlers).await;
        };
        tokio::join!(configs.run(), node.run(), work);
        Ok(())
    }

    fn apply(&self, setting: Setting) {
        let mut state = lock(&self.state);
        let (choice, config) = state.choose(setting).unzip();
        if choice.as_ref() == state.in_force.get(&setting) {
            return;
        }
        self.settings.send_modify(|settings| setting.copy(config, &self.flags, settings));
        if setting == Setting::LogLevel {
            (self.set_log_level)(config.and_then(|config| config.log_level));
        }
        let name = setting.name();
        if let Some(choice) = choice {
            info!("{name} is {}, from the NodeConfig {}", choice.value, choice.config);
            state.in_force.insert(setting, choice);
        } else {
            info!("{name} is back to its value at start");
            state.in_force.remove(&setting);
        }
    }
}

fn remember(state: &mut State, event: &Event<Object>, context: &Context) {
    if let Event::Removed { last, .. } = event {
        let name = last.metadata.name.as_deref().unwrap_or_default();
        state.good.remove(name);
        state.invalid.remove(name);
    }
    for object in present(event) {
        let Object { metadata, spec } = &**object;
        let name = metadata.name.clone().unwrap_or_default();
        match Config::new(spec) {
            Ok(config) => {
                state.invalid.remove(&name);
                state.good.insert(name, config);
            }
            Err(why) => {
                let subject = ObjectReference {
                    api_version: Some("podwright.io/v1alpha1".into()),
                    kind: Some("NodeConfig".into()),
                    name: metadata.name.clone(),
                    uid: metadata.uid.clone(),
                    ..Default::default()
                };
                let (generation, why) = (metadata.generation.unwrap_or(0), why.to_string());
                context.reports.add("Warning", subject, generation, "InvalidNodeConfig", &why);
                state.invalid.insert(name);
            }
        }
    }
}

/// The objects that an event finds new or changed.
fn present(event: &Event<Object>) -> &[Arc<Object>] {
    match event {
        Event::Synced { objects, .. } => objects,
        Event::Added(object) | Event::Updated { new: object, .. } => std::slice::from_ref(object),
        _ => &[],
    }
}
