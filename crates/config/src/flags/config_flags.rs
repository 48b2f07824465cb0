//! Parses the flags of the table, as the kubelet's parser does.

use clap::{Arg, ArgAction, ArgMatches, Command, error::Error};
use serde_json::{Map, Value};

use super::table::{Group, IGNORED, KEYED, Kind, SHOWN};

/// Those flags of the table that were given.
#[derive(Debug, Default)]
pub(crate) struct ConfigFlags {
    pub(crate) overrides: Vec<Override>,
    /// Each flag, and what happens instead.
    pub(crate) ignored: Vec<Group>,
}

/// A flag that was given in place of a key.
#[derive(Clone, Debug)]
pub(crate) struct Override {
    pub(crate) flag: &'static str,
    pub(crate) key: &'static str,
    pub(crate) value: Value,
}

impl clap::Args for ConfigFlags {
    fn augment_args(command: Command) -> Command {
        let keyed = KEYED.iter().map(|&(flag, kind, _)| (flag, kind));
        let others = each(IGNORED).map(|(flag, kind, _)| (flag, kind));
        // A unit's later variables, such as KUBELET_EXTRA_ARGS, repeat the flags of earlier ones.
        command.args_override_self(true).args(keyed.chain(others).map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ConfigFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let texts = |flag: &str| -> Option<Vec<&str>> {
            Some(matches.get_many::<String>(flag)?.map(String::as_str).collect())
        };
        let overrides = KEYED.iter().filter_map(|&(flag, kind, key)| {
            let value = value(kind, &texts(flag)?);
            // Empty text, like an empty list or map, is a value that replaces the file's.
            (value != "" || kind == Kind::Text).then_some(Override { flag, key, value })
        });
        let ignored = each(IGNORED).filter(|(flag, kind, _)| {
            let value = texts(flag).map(|texts| value(*kind, &texts));
            value.is_some_and(|value| value != "" && value != false)
        });
        let ignored = ignored.map(|(flag, _, instead)| (flag, instead)).collect();
        Ok(Self { overrides: overrides.collect(), ignored })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn each(groups: &'static [Group]) -> impl Iterator<Item = (&'static str, Kind, &'static str)> {
    groups.iter().flat_map(|&(flags, instead)| {
        flags.split_whitespace().map(move |flag| match flag.strip_suffix('?') {
            Some(switch) => (switch, Kind::Bool, instead),
            None => (flag, Kind::Text, instead),
        })
    })
}

fn argument((flag, kind): (&'static str, Kind)) -> Arg {
    let argument = Arg::new(flag).long(&flag[2..]).short((flag == "--v").then_some('v'));
    let argument = match SHOWN.iter().find(|(shown, ..)| *shown == flag) {
        Some(&(_, value_name, help)) => argument.value_name(value_name).help(help).help_heading(
            "Options that stand for a key of the config file (the kubelet's others work too)",
        ),
        None => argument.hide(true),
    };
    match kind {
        Kind::Text | Kind::Typed => argument,
        Kind::Number => argument.allow_negative_numbers(true),
        Kind::Bool => argument.num_args(0..=1).require_equals(true).default_missing_value("true"),
        Kind::List | Kind::Map(_) | Kind::BoolMap => {
            argument.action(ArgAction::Append).value_delimiter(',')
        }
    }
}

/// Text that is not of its kind stays text, to be reported with all other bad values.
fn value(kind: Kind, texts: &[&str]) -> Value {
    let last = texts.last().copied().unwrap_or_default();
    let items = texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
    let map = |sign: char, of_entries: Kind| {
        let pair = |item: &str| {
            let (name, text) = item.split_once(sign)?;
            Some((name.trim().to_owned(), value(of_entries, &[text.trim()])))
        };
        let pairs = items.clone().map(pair).collect::<Option<Map<_, _>>>();
        pairs.map_or_else(|| texts.join(",").into(), Value::Object)
    };
    match kind {
        Kind::Text | Kind::Typed => last.into(),
        Kind::Number => last.parse::<i64>().map_or_else(|_| last.into(), Value::from),
        Kind::Bool => match last {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true.into(),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false.into(),
            _ => last.into(),
        },
        Kind::List => items.collect(),
        Kind::Map(sign) => map(sign, Kind::Text),
        Kind::BoolMap => map('=', Kind::Bool),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::Flags, *};

    fn parse(args: &str) -> Flags {
        Flags::parse(args.split_whitespace())
    }

    #[test]
    fn values_are_written_as_for_the_kubelet() {
        for (args, expected) in [
            ("--max-pods 5 --max-pods=7", json!(7)),
            ("--max-pods=many", json!("many")),
            ("--oom-score-adj -999", json!(-999)),
            ("-v=2", json!(2)),
            ("-v 2 --v=4", json!(4)),
            ("--fail-swap-on", json!(true)),
            ("--fail-swap-on --fail-swap-on=False", json!(false)),
            ("--resolv-conf=", json!("")),
            ("--cluster-dns=a,b --cluster-dns c", json!(["a", "b", "c"])),
            ("--enforce-node-allocatable=", json!([])),
            ("--eviction-hard=a.b<1Gi,c<5%", json!({"a.b": "1Gi", "c": "5%"})),
            ("--eviction-hard=", json!({})),
            ("--eviction-hard=a=1Gi", json!("a=1Gi")),
            ("--kube-reserved=cpu=1 --kube-reserved=pid=9,cpu=2", json!({"cpu": "2", "pid": "9"})),
        ] {
            let values: Vec<_> = parse(args).overrides().into_iter().map(|it| it.value).collect();
            assert_eq!(values, [expected], "{args}");
        }
        assert_eq!(parse("--root-dir=/a --root-dir=/b").root_dir, Some("/b".into()));
    }

    /// As when KUBELET_EXTRA_ARGS repeats what kubeadm has written.
    #[test]
    fn the_last_addresses_and_taints_win_but_labels_add_up() {
        let flags = parse(
            "--node-ip=192.0.2.1 --register-with-taints=a:NoSchedule --node-labels=a=1 \
             --node-ip=192.0.2.2,::2 --register-with-taints=a:NoSchedule --node-labels=b=2",
        );
        assert_eq!(flags.node_ip, ["192.0.2.2", "::2"]);
        assert_eq!(flags.register_with_taints, ["a:NoSchedule"]);
        assert_eq!(flags.node_labels, ["a=1", "b=2"]);
    }

    #[test]
    fn a_flag_that_is_not_honoured_counts_only_if_it_asks_for_something() {
        let flags = parse("--cloud-config= --enable-load-reader=false --vmodule=a=1").config_flags;
        assert_eq!(Vec::from_iter(flags.ignored.iter().map(|it| it.0)), ["--vmodule"]);
    }

    #[test]
    fn the_manual_has_every_flag_whose_key_its_name_does_not_tell() {
        let manual = include_str!("../../../../docs/reference/configuration.md");
        for (flag, _, key) in KEYED {
            let is_plain = flag.replace('-', "").eq_ignore_ascii_case(key);
            let row = if flag == key { format!("`{flag}`") } else { format!("`{flag}` | `{key}`") };
            assert!(is_plain || manual.contains(&row), "{flag}");
        }
        for (flag, ..) in each(IGNORED) {
            assert!(manual.contains(&format!("`{flag}`")), "{flag}");
        }
    }
}
