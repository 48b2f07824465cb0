use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rcgen::{CertificateParams, DnType, KeyPair};
use tokio::time::advance;

use super::*;
use crate::route::Route;

/// Knows the token `good`. Its user, and the group `ops`, may `get nodes/proxy`.
#[derive(Default)]
struct Cluster {
    calls: AtomicUsize,
    is_down: AtomicBool,
}

impl Cluster {
    fn answer<T>(&self, verdict: T) -> Result<T, ReviewError> {
        self.calls.fetch_add(1, Relaxed);
        if self.is_down.load(Relaxed) { Err("no answer".into()) } else { Ok(verdict) }
    }
}

#[async_trait]
impl Reviewer for Cluster {
    async fn authenticate(&self, token: &str) -> Result<Option<UserInfo>, ReviewError> {
        if token == "slow" {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        if token == "hangs" {
            std::future::pending::<()>().await;
        }
        let user = UserInfo { username: Some("reader".into()), ..UserInfo::default() };
        self.answer((token == "good").then_some(user))
    }

    async fn authorize(
        &self,
        user: &UserInfo,
        to: &ResourceAttributes,
    ) -> Result<bool, ReviewError> {
        let is_reader = user.username.as_deref() == Some("reader")
            || user.groups.iter().flatten().any(|group| group == "ops");
        let asked = [&to.verb, &to.resource, &to.subresource, &to.name].map(Option::as_deref);
        self.answer(is_reader && asked == ["get", "nodes", "proxy", "edge"].map(Some))
    }
}

fn auth(change: fn(&mut Config)) -> (AuthFilter, Arc<Cluster>) {
    let (mut config, cluster) = (Config::new("edge"), Arc::<Cluster>::default());
    change(&mut config);
    (AuthFilter::new(config, cluster.clone()), cluster)
}

async fn status(auth: &AuthFilter, authorization: &str, path: &str) -> u16 {
    let headers = HeaderMap::from_iter([(header::AUTHORIZATION, authorization.parse().unwrap())]);
    let verdict = auth.check(None, &headers, Route::of(path).permission()).await;
    verdict.err().map_or(200, |Problem(status, _)| status.as_u16())
}

#[tokio::test(start_paused = true)]
async fn only_a_good_token_gets_in_and_only_as_far_as_its_rights() {
    let (auth, _) = auth(|_| {});
    for authorization in ["", "Bearer ", "Bearer bad", "Basic good", "Bearer hangs"] {
        assert_eq!(status(&auth, authorization, "/healthz").await, 401, "{authorization}");
    }
    assert_eq!(status(&auth, "bearer good", "/pods").await, 200);
    assert_eq!(status(&auth, "Bearer good", "/containerLogs/ns/web/c").await, 200);
    for session in ["/exec/ns/web/c", "/attach/ns/web/c", "/portForward/ns/web"] {
        assert_eq!(status(&auth, "Bearer good", session).await, 403, "{session}");
    }
}

#[tokio::test(start_paused = true)]
async fn verdicts_are_remembered_for_a_while_and_errors_never() {
    let (auth, cluster) = auth(|config| config.allowed_ttl = Duration::from_secs(60));
    let logs = async || status(&auth, "Bearer good", "/containerLogs/ns/web/c").await;
    assert_eq!([logs().await, logs().await], [200, 200]);
    assert_eq!(cluster.calls.load(Relaxed), 2);

    cluster.is_down.store(true, Relaxed);
    advance(Duration::from_secs(61)).await;
    assert_eq!(logs().await, 500);
    advance(Duration::from_secs(60)).await;
    assert_eq!(logs().await, 401);
    cluster.is_down.store(false, Relaxed);
    assert_eq!(logs().await, 200);
}

#[tokio::test]
async fn no_setting_lets_a_stranger_in() {
    let (open, _) = auth(|config| config.authorization = Authorization::AlwaysAllow);
    assert_eq!(status(&open, "Bearer good", "/exec/ns/web/c").await, 200);
    assert_eq!(status(&open, "", "/healthz").await, 401);
    let (certificates_only, _) = auth(|config| config.accept_tokens = false);
    assert_eq!(status(&certificates_only, "Bearer good", "/healthz").await, 401);
}

#[tokio::test]
async fn a_certificate_names_its_user_and_groups_until_it_expires() {
    let (auth, _) = auth(|_| {});
    let check = async |group: &str, last_year: i32| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "someone");
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let subject = Subject::of(certificate.der());
        let verdict =
            auth.check(subject.as_ref(), &HeaderMap::new(), Route::Pods.permission()).await;
        verdict.map_err(|Problem(_, message)| message)
    };
    assert_eq!(check("ops", 4000).await, Ok(true));
    assert_eq!(check("ops", 2000).await.unwrap_err(), "Unauthorized");
    assert_eq!(
        check("dev", 4000).await.unwrap_err(),
        "Forbidden (user=someone, verb=get, resource=nodes, subresource(s)=[pods proxy])"
    );
}

#[tokio::test(start_paused = true)]
async fn a_review_keeps_its_turn_and_is_cached_when_the_caller_hangs_up() {
    let (auth, _) = auth(|_| {});
    timeout(Duration::from_secs(1), status(&auth, "Bearer slow", "/healthz")).await.unwrap_err();
    assert_eq!(auth.token_reviews.available_permits(), MAX_TOKEN_REVIEWS - 1);
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(auth.token_reviews.available_permits(), MAX_TOKEN_REVIEWS);
    assert_eq!(auth.users.get("slow"), Some(None));
}

#[tokio::test(start_paused = true)]
async fn an_anonymous_caller_has_only_the_rights_that_it_is_given() {
    let (reviewed, _) = auth(|config| config.accept_anonymous = true);
    let nothing = HeaderMap::new();
    let refusal = reviewed.check(None, &nothing, Route::Pods.permission()).await.unwrap_err();
    assert!(refusal.0 == 403 && refusal.1.contains("user=system:anonymous"), "{refusal:?}");
    assert_eq!(status(&reviewed, "Bearer good", "/pods").await, 200);

    let (open, _) = auth(|config| {
        (config.accept_anonymous, config.authorization) = (true, Authorization::AlwaysAllow);
    });
    assert_eq!(open.check(None, &nothing, Route::Pods.permission()).await, Ok(false));
    assert_eq!(status(&open, "Bearer bad", "/pods").await, 401);
}
