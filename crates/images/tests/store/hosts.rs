//! Mirrors, and where logins go.

use podwright_core::error::chain;
use podwright_runtime::Credentials;

use crate::fixture::{Built, Node, Registry, Reply, Request, digest, status};

const BASIC: &str = "Basic bWU6c2VjcmV0";

fn login() -> Credentials {
    Credentials { username: "me".into(), password: "secret".into() }
}

fn mirror(registry: &Registry, rest: &str) -> String {
    format!("[host.\"http://{}{rest}\n", registry.address)
}

#[tokio::test]
async fn mirrors_are_asked_in_their_order_for_what_they_may_give() {
    let (node, image) = (Node::new(), Built::of(&["file"]));
    let [origin, untrusted, broken] = [(); 3].map(|()| Registry::start());
    let name = origin.push("1", &image);
    untrusted.push("unused", &image);
    untrusted.push("1", &Built::of(&["forged"]));
    broken.hook(|_| status("503 Service Unavailable"));
    let toml = mirror(&broken, "/api/\"]\noverride_path = true\nheader = {x-site = ['a']}")
        + &mirror(&untrusted, "/cache\"]\ncapabilities = ['pull']");
    node.hosts(&format!("{}_", origin.address.replace(':', "_")), &toml);
    assert_eq!(node.store.pull(&name, None).await.unwrap().id, image.id());

    let query = format!("?ns={}", origin.address.replace(':', "%3A"));
    let lines = |it: &Registry| Vec::from_iter(it.requests("").into_iter().map(|it| it.line));
    assert_eq!(lines(&origin), ["GET /v2/app/manifests/1"]);
    let blob = |it| format!("GET /cache/v2/app/blobs/{}{query}", digest(it));
    assert_eq!(lines(&untrusted), [blob(&image.config), blob(&image.blobs[0])]);
    assert_eq!(
        (&lines(&broken)[0], lines(&broken).len()),
        (&format!("GET /api/app/manifests/1{query}"), 3)
    );
    let site = |it: &Registry| it.requests("")[0].header("x-site").to_owned();
    assert_eq!([site(&broken), site(&untrusted), site(&origin)], ["a", "", ""]);
}

#[tokio::test]
async fn the_default_settings_serve_any_registry_and_a_dead_mirror_is_passed_over() {
    let (node, registry) = (Node::new(), Registry::start());
    registry.push("latest", &Built::of(&["file"]));
    // It speaks no TLS, and a host that has settings is never asked without.
    node.hosts(
        "_default",
        &format!("server = 'http://{0}'\n[host.'{0}']\nskip_verify = true", registry.address),
    );
    let image = node.store.pull("registry.invalid/app", None).await.unwrap();
    assert_eq!(image.names[1], "registry.invalid/app:latest");
    assert_eq!(registry.requests("?ns=registry.invalid").len(), 3);

    node.hosts("registry.invalid", &format!("server = '{}'\nskip_verify = true", registry.address));
    let error = chain(&node.store.pull("registry.invalid/app", None).await.unwrap_err());
    assert!(error.starts_with("failed to do request for https://127.0.0.1"), "{error}");
}

#[tokio::test]
async fn bad_settings_are_named_and_never_quoted() {
    let (node, registry) = (Node::new(), Registry::start());
    let name = registry.push("1", &Built::of(&["file"]));
    for (toml, words) in [
        ("\n[header]\nauthorization = secret", "line 3"),
        ("\nserver =\u{a0}'a'", "line 2: column 9 has a no-break space"),
        ("header = 'secret'", "line 1"),
        ("[host.a]\nskip_verify = 'secret'", "expected a boolean"),
        ("header = {a = \"secret\\n\"}", "the header \"a\""),
        ("server = 'http://me:secret@127.0.0.1:1'", "has a password in it"),
        ("capabilities = ['fetch']", "\"fetch\" is not pull"),
        ("ca = 'absent.crt'", "absent.crt: No such file"),
        ("ca = ['hosts.toml']", "holds no certificate"),
        ("client = [['hosts.toml', '']]", "is not a certificate and its key"),
    ] {
        node.hosts(&registry.address, toml);
        let error = chain(&node.store.pull(&name, None).await.unwrap_err());
        assert!(error.contains(words) && !error.contains("secret"), "{error}");
        assert!(error.contains(&format!("hosts/{}", registry.address)), "{error}");
    }
    assert!(registry.requests("").is_empty());
}

#[tokio::test]
async fn a_login_goes_only_to_the_host_that_asks_for_it() {
    let (node, image) = (Node::new(), Built::of(&["file"]));
    let [origin, storage, open] = [(); 3].map(|()| Registry::start());
    let name = origin.push("1", &image);
    storage.push("unused", &image);
    let challenge = || status("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"x\"");
    let redirect = |to: &str, it: &Request| {
        let blob = it.line.rsplit('/').next().unwrap().split('?').next().unwrap();
        status(format!("307 Moved\r\nLocation: {to}/{blob}?signature=secret"))
    };
    let elsewhere = format!("http://{}/first", storage.address);
    origin.hook(move |it| match it.header("authorization") {
        BASIC if it.line.contains("blobs") => redirect(&elsewhere, it),
        BASIC => Reply::Usual,
        _ => challenge(),
    });
    node.hosts(&origin.address, &format!("header = {{x-key = 'k'}}\n{}", mirror(&open, "\"]")));
    node.refuses(&name, "401 Unauthorized (the repository does not exist, or needs a login)").await;

    storage.hook(move |_| challenge());
    let error = chain(&node.store.pull(&name, Some(&login())).await.unwrap_err());
    assert!(error.contains("/first/") && !error.contains("secret"), "{error}");
    storage.hook(
        move |it| if it.line.contains("first") { redirect("/second", it) } else { Reply::Usual },
    );
    node.store.pull(&name, Some(&login())).await.unwrap();
    for request in [storage.requests(""), open.requests("")].concat() {
        assert_eq!([request.header("authorization"), request.header("x-key")], ["", ""]);
    }

    origin.hook(move |it| redirect("/again", it));
    let error = node.store.pull(&name, None).await.unwrap_err().to_string();
    assert!(error.ends_with("redirects too many times"), "{error}");
}

#[tokio::test]
async fn a_token_is_fetched_with_the_login_and_again_when_it_expires() {
    let (node, [registry, service]) = (Node::new(), [(); 2].map(|()| Registry::start()));
    let name = registry.push("1", &Built::of(&["file"]));
    let issued = service.clone();
    service.hook(move |it| match (it.header("authorization"), issued.requests("").len()) {
        (BASIC, n) => {
            Reply::Other("200 OK".into(), format!(r#"{{"access_token": "t{n}"}}"#).into())
        }
        _ => Reply::Other(
            "403 Forbidden".into(),
            br#"{"errors": [{"message": "not hunter2"}]}"#.into(),
        ),
    });
    let realm = format!("Bearer realm=\"http://{}/token\",service=\"a b\"", service.address);
    registry.hook(move |it| match (it.header("authorization"), it.line.contains("blobs")) {
        ("Bearer t2", false) | ("Bearer t3", true) => Reply::Usual,
        _ => status(format!("401 Unauthorized\r\nWWW-Authenticate: {realm}")),
    });
    let wrong = Credentials { password: "hunter2".into(), ..login() };
    let error = chain(&node.store.pull(&name, Some(&wrong)).await.unwrap_err());
    assert!(error.ends_with("/token answered 403 Forbidden"), "{error}");
    node.store.pull(&name, Some(&login())).await.unwrap();
    assert_eq!(service.requests("/token?service=a+b&scope=repository%3Aapp%3Apull").len(), 3);
    assert!(registry.requests("").iter().all(|it| it.header("authorization") != BASIC));
}

#[tokio::test]
async fn a_registry_that_is_redirected_to_gets_an_anonymous_token() {
    let (node, [front, real]) = (Node::new(), [(); 2].map(|()| Registry::start()));
    real.push("1", &Built::of(&["file"]));
    let address = real.address.clone();
    front.hook(move |it| {
        status(format!("307 Moved\r\nLocation: http://{address}{}", &it.line["GET ".len()..]))
    });
    let realm = format!("Bearer realm=\"http://{}/token\"", real.address);
    real.hook(move |it| match it.header("authorization") {
        _ if it.line.contains("/token") => {
            Reply::Other("200 OK".into(), br#"{"token": "t"}"#.into())
        }
        "Bearer t" => Reply::Usual,
        _ => status(format!("401 Unauthorized\r\nWWW-Authenticate: {realm}")),
    });
    node.hosts(&front.address, "header = {x-key = 'k'}");
    node.store.pull(&format!("{}/app:1", front.address), Some(&login())).await.unwrap();
    assert_eq!(real.requests("/token").len(), 1);
    for request in real.requests("") {
        assert!(request.header("authorization") != BASIC && request.header("x-key").is_empty());
    }
    assert!(front.requests("").iter().all(|it| it.header("authorization").is_empty()));
}
