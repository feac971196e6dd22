//! Sessions, and what a foreign page can make a browser send.

use super::site::*;

const HOST: &str = "Host: localhost:8000";

#[test]
fn a_foreign_page_cannot_use_a_password_that_the_browser_holds() {
    let site = Site::start();
    let ann = basic("ann", PASSWORD);
    for (headers, status) in [
        (&[][..], 200),
        (&["Origin: http://localhost:8000"], 200),
        (&["Referer: http://localhost:8000/?a=b"], 200),
        (&["Sec-Fetch-Site: none"], 200),
        (&["Sec-Fetch-Site: same-origin", "Origin: https://proxy.test"], 200),
        (&["Sec-Fetch-Site: cross-site"], 403),
        (&["Sec-Fetch-Site: same-site"], 403),
        (&["Origin: http://foreign.test"], 403),
        (&["Origin: http://localhost:8001"], 403),
        (&["Origin: null"], 403),
        (&["Referer: http://foreign.test/localhost:8000"], 403),
    ] {
        let all = [&[HOST, &ann], headers].concat();
        assert_eq!(request(&site.broker, "POST /api/session", &all).0, status, "{headers:?}");
    }
    let preflight =
        request(&site.broker, "OPTIONS /api/users/x", &[HOST, "Origin: http://foreign.test"]);
    assert!(!preflight.1.contains("access-control"));
}

#[test]
fn guest_cannot_be_reached_by_another_name_or_through_a_proxy() {
    let site = Site::start();
    for (headers, is_local) in [
        (&[HOST][..], true),
        (&["Host: 127.0.0.1"], true),
        (&["Host: [::1]:8000"], true),
        (&["Host: rebound.test:8000", "Sec-Fetch-Site: same-origin"], false),
        (&["Host: localhost.rebound.test"], false),
        (&[HOST, "X-Forwarded-For: 192.0.2.7"], false),
    ] {
        let status = |login: String| {
            request(&site.broker, "GET /api/whoami", &[&[&*login], headers].concat()).0
        };
        assert_eq!(
            status(basic("guest", "guest")),
            if is_local { 200 } else { 401 },
            "{headers:?}"
        );
        assert_eq!(status(basic("ann", PASSWORD)), 200);
    }
}

#[test]
fn only_a_request_without_a_form_of_its_own_is_challenged() {
    let site = Site::start();
    for (headers, is_challenged) in
        [(&[HOST][..], true), (&[HOST, "X-Requested-With: fetch"], false)]
    {
        let (status, response) = request(&site.broker, "GET /api/whoami", headers);
        assert_eq!((status, response.contains("www-authenticate: Basic")), (401, is_challenged));
    }
}

#[test]
fn a_token_lasts_until_its_end_and_follows_its_user() {
    let site = Site::start();
    let begin = || {
        let session = site.http("ann").ok("POST", "/api/session", Null);
        format!("Authorization: Bearer {}", session["token"].as_str().unwrap())
    };
    let status = |token: &str, what| request(&site.broker, what, &[HOST, token]).0;
    let [first, second] = [begin(), begin()];
    assert_eq!(status(&first, "GET /api/whoami"), 200);
    assert_eq!(status(&format!("{first}x"), "GET /api/whoami"), 401);
    assert_eq!(status(&first, "POST /api/session"), 400);
    assert_eq!(status(&first, "DELETE /api/session"), 204);
    assert_eq!([&first, &second].map(|token| status(token, "GET /api/whoami")), [401, 200]);

    let mut ann = site.admin.get("/api/users/ann");
    for (tags, expected) in [("administrator", 200), ("management", 401)] {
        ann["tags"] = tags.into();
        site.put("users/ann", ann.clone());
        assert_eq!(status(&second, "GET /api/users"), expected);
    }
    site.add_user("ann", "management");
    assert_eq!(status(&second, "GET /api/whoami"), 401);

    let (third, ann) = (begin(), site.admin.get("/api/users/ann"));
    site.delete("users/ann");
    site.put("users/ann", ann);
    assert_eq!(status(&third, "GET /api/whoami"), 401);
}
