//! The record of calls and of breaches of the protocol. It holds no secret.
//!
//! A line is `CALL`, `VOLUME`, `OUTCOME` and the arguments, with tabs between them.

use std::{collections::BTreeMap, fs::File, io, io::Write, path::Path};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};
use serde_json::Value;

const TOKENS: &str = "csi.storage.k8s.io/serviceAccount.tokens";

type Map = BTreeMap<String, String>;

pub(crate) struct Ledger(File);

impl Ledger {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        File::options().create(true).append(true).open(path).map(Self)
    }

    pub(crate) fn note(&self, call: &str, volume: &str, outcome: &str, arguments: &Arguments) {
        let fields = [call, volume, outcome].into_iter().chain(arguments.0.iter().map(|it| &**it));
        let fields: Vec<_> = fields.map(|field| field.replace(['\t', '\n'], " ")).collect();
        // One write, since two processes may share the file.
        (&self.0).write_all((fields.join("\t") + "\n").as_bytes()).expect("a writable ledger");
    }

    pub(crate) fn violation(&self, volume: &str, what: &str) {
        self.note("VIOLATION", volume, what, &Arguments::default());
    }
}

/// Those arguments of a call that are not empty.
#[derive(Default)]
pub(crate) struct Arguments(Vec<String>);

impl Arguments {
    pub(crate) fn with(mut self, name: &str, value: impl ToString) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            self.0.push(format!("{name}: {value}"));
        }
        self
    }

    pub(crate) fn context(self, name: &str, map: &Map) -> Self {
        self.map(name, map, |key, value| if key == TOKENS { tokens(value) } else { value.into() })
    }

    pub(crate) fn secrets(self, map: &Map) -> Self {
        self.map("secret", map, |_, value| fingerprint(value))
    }

    fn map(self, name: &str, map: &Map, show: fn(&str, &str) -> String) -> Self {
        let add = |all: Self, (key, value): (&String, &String)| {
            all.with(name, format!("{key}={}", show(key, value)))
        };
        map.iter().fold(self, add)
    }
}

fn fingerprint(secret: &str) -> String {
    let hash = digest(&SHA256, secret.as_bytes());
    let start: String = hash.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{start}")
}

/// The same JSON, with what each token vouches for in its place.
fn tokens(json: &str) -> String {
    let Ok(Value::Object(mut audiences)) = serde_json::from_str(json) else {
        return "not a JSON object".into();
    };
    for token in audiences.values_mut().filter_map(|it| it.get_mut("token")) {
        *token = token.as_str().and_then(claims).unwrap_or("not a JWT".into()).into();
    }
    let mut all = Value::Object(audiences);
    all.sort_all_objects();
    all.to_string()
}

fn claims(token: &str) -> Option<String> {
    let payload = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&payload).ok()?;
    let text = |pointer| claims.pointer(pointer).and_then(Value::as_str).unwrap_or("none");
    let (subject, pod, audience) = (text("/sub"), text("/kubernetes.io/pod/name"), text("/aud/0"));
    let seconds = claims["exp"].as_i64()? - claims["iat"].as_i64()?;
    Some(format!("{subject} in pod {pod}, to {audience}, for {seconds} s"))
}
