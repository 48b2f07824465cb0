//! The kernel's settings, of which the lab has private copies, and the chains of its own network.

use std::fs;

use super::*;
use crate::support::PODWRIGHT;

const VALUES: [(&str, &str); 6] = [
    ("overcommit_memory", "1"),
    ("panic_on_oom", "0"),
    ("panic", "10"),
    ("panic_on_oops", "1"),
    ("root_maxkeys", "1000000"),
    ("root_maxbytes", "25000000"),
];

/// Puts the values and the agent back, without which no later agent of the lab would start.
struct Restore<'a>(&'a Lab);

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        for (name, value) in VALUES {
            let _ = fs::write(self.0.path(&format!("run/sysctl.{name}")), value);
        }
        let mut lab = std::process::Command::new(crate::support::LAB_SCRIPT);
        let _ = lab.args(["agent", PODWRIGHT]).status();
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_clusters_node_sets_the_kubelets_kernel_values_and_makes_its_chains() {
    let lab = Lab::exclusive().await;
    let _restore = Restore(&lab);
    let copy = |name| lab.path(&format!("run/sysctl.{name}"));
    for (name, _) in VALUES {
        fs::write(copy(name), "2\n").unwrap();
    }
    // The lab's config file turns both off.
    let defaults = ["--protect-kernel-defaults=false", "--make-iptables-util-chains"];
    lab.script(&[&["agent", PODWRIGHT], &defaults[..]].concat()).await;
    wait_until("the values are set", async || {
        VALUES.iter().all(|(name, value)| fs::read_to_string(copy(name)).unwrap().trim() == *value)
    })
    .await;
    wait_until("the chains are made", async || {
        let rules = sh("iptables -t mangle -S; ip6tables -t mangle -S; iptables -S").await;
        rules.matches("-N KUBE-IPTABLES-HINT").count() == 2
            && rules.matches("PUT -j KUBE-FIREWALL").count() == 2
            && rules.contains("-A KUBE-FIREWALL ! -s 127.0.0.0/8 -d 127.0.0.0/8")
    })
    .await;
}
