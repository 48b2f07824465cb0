//! Makes the devices known to the scheduler and to the container runtime.

use std::fs;

use anyhow::Result;
use k8s_openapi::api::resource::v1::{DeviceClass, ResourceSlice};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{DEVICES, Options};

const CDI_FOLDER: &str = "/var/run/cdi";

pub(crate) async fn to_cluster(options: &Options, client: &Client) -> Result<()> {
    let (name, params) = (&options.name, PatchParams::apply("lab-dra-driver"));
    let object = |kind, spec| {
        Patch::Apply(
            json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}),
        )
    };
    let class =
        json!({"selectors": [{"cel": {"expression": format!("device.driver == '{name}'")}}]});
    Api::<DeviceClass>::all(client.clone())
        .patch(name, &params, &object("DeviceClass", class))
        .await?;

    let mut slice = json!({
        "driver": name,
        "pool": {"name": "pool", "generation": 1, "resourceSliceCount": 1},
        "devices": DEVICES.map(|name| json!({"name": name})),
    });
    match options.all_nodes {
        true => slice["allNodes"] = true.into(),
        false => slice["nodeName"] = options.node.clone().into(),
    }
    let slices = Api::<ResourceSlice>::all(client.clone());
    slices.patch(name, &params, &object("ResourceSlice", slice)).await?;
    Ok(())
}

pub(crate) fn to_runtime(options: &Options) -> Result<()> {
    let device = |name: &str| {
        let variable = format!("{}=given", name.to_uppercase().replace('-', "_"));
        // No driver has this number, which is set aside for experiments.
        let file =
            json!({"path": format!("/dev/{name}"), "type": "c", "major": 60, "fileMode": 0o600});
        let mount = json!({"hostPath": options.folder, "containerPath": "/driver", "options": ["bind", "ro"]});
        let touch = json!(["touch", options.folder.join(format!("hooked-{name}"))]);
        let hook = json!({"hookName": "createContainer", "path": "/usr/bin/touch", "args": touch});
        let edits =
            json!({"env": [variable], "deviceNodes": [file], "mounts": [mount], "hooks": [hook]});
        json!({"name": name, "containerEdits": edits})
    };
    let kind = cdi_kind(options);
    let spec = json!({"cdiVersion": "0.5.0", "kind": kind, "devices": DEVICES.map(device)});
    fs::create_dir_all(CDI_FOLDER)?;
    Ok(fs::write(format!("{CDI_FOLDER}/{}.json", options.name), spec.to_string())?)
}

pub(crate) fn cdi_kind(options: &Options) -> String {
    format!("{}/device", options.name)
}
