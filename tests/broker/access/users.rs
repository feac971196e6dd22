//! The HTTP routes for users and permissions. The shapes and statuses are RabbitMQ 4.2.5's.

use super::site::*;

#[test]
fn users_permissions_and_limits_are_listed_and_survive_a_crash() {
    let mut site = Site::start();
    let hash = "iZlxBhrP06Smu5Aswa0ldLoG55VbhAr3Mea4M5J7TOj1ksT7";
    site.put("users/b%2Fb", json!({"password_hash": hash, "tags": "a, b"}));
    site.put("user-limits/b%2Fb/max-channels", json!({"value": 3}));
    site.grant("ann", "v", ["^c", "^w", ""]);
    site.grant_topic("ann", "t", ["^{username}", "^r"]);
    let bob = json!({
        "name": "b/b", "password_hash": hash, "hashing_algorithm": "rabbit_password_hashing_sha256",
        "tags": ["a", "b"], "limits": {"max-channels": 3},
    });
    let permission =
        json!({"user": "ann", "vhost": "v", "configure": "^c", "write": "^w", "read": ""});
    let topics = json!([{"user": "ann", "vhost": "v", "exchange": "t", "write": "^{username}", "read": "^r"}]);
    let limits = json!([{"user": "b/b", "value": {"max-channels": 3}}]);
    for _ in 0..2 {
        for (path, expected) in [
            (
                "whoami",
                &json!({"name": "guest", "tags": ["administrator"], "is_internal_user": true}),
            ),
            ("users/b%2Fb", &bob),
            ("users/without-permissions", &json!([bob])),
            ("users?columns=name", &json!([{"name": "ann"}, {"name": "b/b"}, {"name": "guest"}])),
            ("permissions/v/ann", &permission),
            ("users/ann/permissions", &json!([permission])),
            ("vhosts/v/permissions?columns=user", &json!([{"user": "ann"}, {"user": "guest"}])),
            ("topic-permissions", &topics),
            ("topic-permissions/v/ann", &topics),
            ("users/ann/topic-permissions", &topics),
            ("vhosts/v/topic-permissions", &topics),
            ("vhosts/other/topic-permissions", &json!([])),
            ("user-limits", &limits),
            ("user-limits/b%2Fb", &limits),
            ("user-limits/ann", &json!([])),
        ] {
            assert_eq!(site.admin.get(&format!("/api/{path}")), *expected, "{path}");
        }
        site.restart(&[]);
    }
    assert_eq!(site.http("ann").get("/api/user-limits"), json!([]));
}

#[test]
fn each_change_has_its_status() {
    let site = Site::start();
    let patterns =
        |read: &str| json!({"configure": "", "write": "", "read": read, "exchange": read});
    for (method, path, body, status) in [
        ("PUT", "users/bob", json!({"password": "x"}), 400),
        ("PUT", "users/bob", json!({"password": 5, "tags": ""}), 400),
        ("PUT", "users/bob", json!({"password": "x", "password_hash": "YQ==", "tags": ""}), 400),
        ("PUT", "users/bob", json!({"password_hash": "!!", "tags": ""}), 400),
        ("PUT", "users/bob", json!({"password_hash": "YQ==", "tags": ""}), 400),
        ("PUT", "users/bob", json!({"hashing_algorithm": "rot13", "tags": ""}), 400),
        ("PUT", "users/bob", json!({"limits": {"max-queues": 1}, "tags": ""}), 400),
        ("PUT", "users/b%00b", json!({"tags": ""}), 400),
        ("GET", "users/bob", Null, 404),
        ("PUT", "permissions/v/bob", patterns(""), 400),
        ("PUT", "user-limits/bob/max-channels", json!({"value": 1}), 400),
        ("PUT", "users/bob", json!({"password": "x", "tags": ""}), 201),
        ("PUT", "users/bob", json!({"tags": ["a"]}), 204),
        ("PUT", "permissions/none/bob", patterns(""), 400),
        ("PUT", "permissions/v/bob", patterns("("), 400),
        ("PUT", "permissions/v/bob", json!({"read": ""}), 400),
        ("DELETE", "permissions/v/bob", Null, 404),
        ("PUT", "permissions/v/bob", patterns(""), 201),
        ("PUT", "permissions/v/bob", patterns("a"), 204),
        ("PUT", "topic-permissions/v/bob", patterns("("), 400),
        ("PUT", "topic-permissions/v/bob", patterns("a"), 201),
        ("PUT", "topic-permissions/v/bob", patterns("b"), 201),
        ("DELETE", "topic-permissions/v/bob/a", Null, 204),
        ("GET", "topic-permissions/v/bob", Null, 200),
        ("DELETE", "topic-permissions/v/bob", Null, 204),
        ("GET", "topic-permissions/v/bob", Null, 404),
        ("PUT", "user-limits/bob/max-queues", json!({"value": 1}), 400),
        ("DELETE", "user-limits/bob/max-channels", Null, 204),
        ("GET", "vhosts/none/permissions", Null, 404),
        ("POST", "users/bulk-delete", json!({"users": ["bob", "nobody", "bob"]}), 204),
        ("DELETE", "users/bob", Null, 404),
        ("PUT", "users/bob", json!({"tags": ""}), 201),
        ("GET", "permissions/v/bob", Null, 404),
    ] {
        let answer = site.admin.call(method, &format!("/api/{path}"), body.clone());
        assert_eq!(answer.0, status, "{method} {path} {body}: {}", answer.1);
    }
}
