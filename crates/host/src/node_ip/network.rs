//! This machine's addresses.

use std::net::IpAddr;

use crate::pseudo_file::first_of;

#[derive(Debug)]
pub(super) struct Network {
    /// Each address with the name of its interface.
    addresses: Vec<(String, IpAddr)>,
}

impl Network {
    pub(super) fn read() -> nix::Result<Self> {
        let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            let ip = v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))?;
            Some((interface.interface_name, ip))
        });
        Ok(Self { addresses: addresses.collect() })
    }

    pub(super) fn has(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|(_, own)| *own == ip)
    }

    /// Those that other machines could reach.
    pub(super) fn usable(&self) -> Vec<IpAddr> {
        self.addresses.iter().map(|(_, ip)| *ip).filter(is_usable).collect()
    }

    /// As the kubelet chooses: one of those that the node's name has, or else that of the default
    /// route. It blocks.
    pub(super) fn default_ip(&self, named: &[IpAddr], prefer_v6: bool) -> Option<IpAddr> {
        self.best(named.into(), prefer_v6).or_else(|| {
            let (v4, v6) = (first_of(&["/proc/net/route"]), first_of(&["/proc/net/ipv6_route"]));
            self.best(self.on_default_routes(&v4, &v6), prefer_v6)
        })
    }

    fn best(&self, candidates: Vec<IpAddr>, prefer_v6: bool) -> Option<IpAddr> {
        let usable = candidates.into_iter().filter(|ip| self.has(*ip) && is_usable(ip));
        usable.min_by_key(|ip| ip.is_ipv6() != prefer_v6)
    }

    /// The kernel lists the routes to one destination with the best first.
    fn on_default_routes(&self, v4_routes: &str, v6_routes: &str) -> Vec<IpAddr> {
        let mut found = Vec::new();
        for route in v4_routes.lines().chain(v6_routes.lines()) {
            let (interface, is_v6) = match route.split_whitespace().collect::<Vec<_>>()[..] {
                [interface, "00000000", _, _, _, _, _, "00000000", ..] => (interface, false),
                [_, "00", _, _, _, _, _, _, _, interface] if interface != "lo" => (interface, true),
                _ => continue,
            };
            let on_it = self
                .addresses
                .iter()
                .filter(|(name, ip)| name == interface && ip.is_ipv6() == is_v6);
            found.extend(on_it.map(|(_, ip)| ip));
        }
        found
    }
}

fn is_usable(ip: &IpAddr) -> bool {
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !ip.is_loopback() && !is_link_local
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_route_gives_the_address_in_the_preferred_family() {
        let addresses = [
            ("lo", "127.0.0.1"),
            ("cni0", "10.244.0.1"),
            ("eth0", "fe80::1"),
            ("eth0", "2001:db8::7"),
            ("eth0", "192.0.2.7"),
        ];
        let network = Network {
            addresses: addresses.map(|(name, ip)| (name.into(), ip.parse().unwrap())).into(),
        };
        let v4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
                  cni0 0000F40A 00000000 0001 0 0 0 00FFFFFF 0 0 0\n\
                  eth0 00000000 010200C0 0003 0 0 100 00000000 0 0 0";
        let zero = "0".repeat(32);
        let v6 = format!("{zero} 00 {zero} 00 {zero} 00000400 00000001 00000000 00000003 eth0");
        let best = |v4, v6, prefer_v6| {
            network.best(network.on_default_routes(v4, v6), prefer_v6).map(|ip| ip.to_string())
        };
        assert_eq!(best(v4, &v6, false).unwrap(), "192.0.2.7");
        assert_eq!(best(v4, &v6, true).unwrap(), "2001:db8::7");
        assert_eq!(best("", &v6, false).unwrap(), "2001:db8::7");
        assert_eq!(best("", "", false), None);
    }
}
