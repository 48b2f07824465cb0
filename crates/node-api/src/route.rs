//! What a request asks for, and the rights that it takes.

use hyper::Method;
use pod_manager::{ManagedPod, Pods};
use podwright_core::pod::PodExt;

use crate::stats::Page;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route<'a> {
    /// With the name of a single check.
    Health(Option<&'a str>),
    Settings,
    Pods,
    RunningPods,
    /// With what follows `/logs`.
    NodeLogs(&'a str),
    Stats(Page),
    Logs(PodName<'a>, &'a str),
    Session(PodName<'a>, Session<'a>),
    /// A scraper that may read metrics should hear that a page is absent, not that it is forbidden.
    UnknownMetrics,
    Unknown,
}

/// An interactive session, with the container's name where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Session<'a> {
    Exec(&'a str),
    Attach(&'a str),
    PortForward,
}

/// Names in a path are only ever compared with those of pods, so they need no decoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PodName<'a> {
    namespace: &'a str,
    pub(crate) name: &'a str,
    uid: Option<&'a str>,
}

/// A verb on any one of these subresources of the Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Permission {
    pub(crate) verb: &'static str,
    pub(crate) subresources: &'static [&'static str],
}

impl<'a> Route<'a> {
    pub(crate) fn of(path: &'a str) -> Self {
        let segments: Vec<_> = path.strip_suffix('/').unwrap_or(path).splitn(7, '/').collect();
        let (kind, pod, rest) = match segments[..] {
            ["", "healthz"] => return Self::Health(None),
            ["", "healthz", check] => return Self::Health(Some(check)),
            ["", "logs", ..] => return Self::NodeLogs(&path["/logs".len()..]),
            ["", "runningpods"] => return Self::RunningPods,
            ["", "configz"] => return Self::Settings,
            ["", "pods"] => return Self::Pods,
            ["", "stats", "summary"] => return Self::Stats(Page::Summary),
            ["", "metrics", "resource"] => return Self::Stats(Page::Resource),
            ["", "metrics", "cadvisor"] => return Self::Stats(Page::Cadvisor),
            ["", "metrics", "probes"] => return Self::Stats(Page::Probes),
            ["", "metrics", "slis"] => return Self::Stats(Page::Slis),
            ["", "metrics"] => return Self::Stats(Page::Metrics),
            ["", "metrics", ..] => return Self::UnknownMetrics,
            ["", kind, namespace, name, ref rest @ ..] => {
                (kind, move |uid| PodName { namespace, name, uid }, rest)
            }
            _ => return Self::Unknown,
        };
        let (uid, session) = match (kind, rest) {
            ("containerLogs", [container]) => return Self::Logs(pod(None), container),
            ("exec", [uid @ .., container]) => (uid, Session::Exec(container)),
            ("attach", [uid @ .., container]) => (uid, Session::Attach(container)),
            ("portForward", uid) => (uid, Session::PortForward),
            _ => return Self::Unknown,
        };
        match uid {
            [] | [_] => Self::Session(pod(uid.first().copied()), session),
            _ => Self::Unknown,
        }
    }

    pub(crate) fn accepts(self, method: &Method) -> bool {
        match self {
            Self::Session(..) => method == Method::GET || method == Method::POST,
            _ => method == Method::GET || method == Method::HEAD,
        }
    }

    /// It does not depend on the method: a WebSocket's GET runs commands as well as a POST does.
    pub(crate) fn permission(self) -> Permission {
        let (verb, subresources): (_, &[_]) = match self {
            Self::Health(_) => ("get", &["healthz", "proxy"]),
            Self::Settings => ("get", &["configz", "proxy"]),
            Self::Pods | Self::RunningPods => ("get", &["pods", "proxy"]),
            Self::NodeLogs(_) => ("get", &["log"]),
            Self::Stats(Page::Summary) => ("get", &["stats"]),
            Self::Stats(_) | Self::UnknownMetrics => ("get", &["metrics"]),
            Self::Logs(..) | Self::Unknown => ("get", &["proxy"]),
            Self::Session(..) => ("create", &["proxy"]),
        };
        Permission { verb, subresources }
    }
}

impl PodName<'_> {
    pub(crate) fn find(self, pods: &Pods) -> Option<ManagedPod> {
        let is_meant =
            |pod: &ManagedPod| self.uid.is_none_or(|uid| pod.snapshot().pod.uid() == uid);
        pods.find(self.namespace, self.name).filter(is_meant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kubelets_paths() {
        let pod = |uid| PodName { namespace: "ns", name: "web", uid };
        let cases = [
            ("/pods/", Route::Pods),
            ("/healthz/syncloop", Route::Health(Some("syncloop"))),
            ("/logs", Route::NodeLogs("")),
            ("/logs/a/b/c/d/e/f/g/", Route::NodeLogs("/a/b/c/d/e/f/g/")),
            ("/containerLogs/ns/web/c", Route::Logs(pod(None), "c")),
            ("/exec/ns/web/c", Route::Session(pod(None), Session::Exec("c"))),
            ("/attach/ns/web/u/c", Route::Session(pod(Some("u")), Session::Attach("c"))),
            ("/portForward/ns/web/u", Route::Session(pod(Some("u")), Session::PortForward)),
            ("/stats/summary/", Route::Stats(Page::Summary)),
            ("/metrics/cadvisor", Route::Stats(Page::Cadvisor)),
            ("/metrics/../exec/ns/web/c", Route::UnknownMetrics),
            ("/exec/ns/web", Route::Unknown),
            ("/exec/ns/web/u/c/more/and/more", Route::Unknown),
            ("/healthz/../exec/ns/web/c", Route::Unknown),
            ("*", Route::Unknown),
        ];
        for (path, route) in cases {
            assert_eq!(Route::of(path), route, "{path}");
        }
    }
}
