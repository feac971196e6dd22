//! Who exists after a first start, and the way back in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::site::*;
use crate::support::*;

const VARIABLE: &str = "LEVERET_ADMIN_PASSWORD";

fn names(http: &Http, path: &str, field: &str) -> Vec<String> {
    let items = http.get(path);
    items.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().into()).collect()
}

fn random_password(broker: &Broker) -> String {
    fs::read_to_string(data_dir(broker).join("admin-password")).unwrap().trim().into()
}

#[test]
fn an_administrator_by_variable_takes_the_place_of_guest_for_good() {
    let mut broker =
        Broker::custom(|command, _| command.env(VARIABLE, PASSWORD).args(["--shards", "2"]));
    for _ in 0..2 {
        assert_eq!(
            names(&Http::user(&broker, "admin", PASSWORD), "/api/permissions", "user"),
            ["admin"]
        );
        assert!(!is_let_in(&broker, "guest", "guest"));
        broker.stop();
        broker.restart(&[]);
    }
    Http::user(&broker, "admin", PASSWORD).ok("DELETE", "/api/users/admin", Null);
    broker.stop();
    broker.restart(&[]);
    assert!(!is_let_in(&broker, "guest", "guest"));
}

#[test]
fn an_administrator_by_file_replaces_an_earlier_guest_and_is_made_once() {
    let mut broker = Broker::start();
    fs::write(broker.home().join("secret"), "\u{feff}first\r\nsecond line\r\n").unwrap();
    let flags = ["--admin-user", "root", "--admin-password-file", "secret"];
    broker.stop();
    broker.restart(&flags);
    let root = Http::user(&broker, "root", "first");
    assert_eq!(names(&root, "/api/users", "name"), ["root"]);
    root.ok("PUT", "/api/users/root", json!({"password": "second", "tags": "administrator"}));
    broker.stop();
    broker.restart(&flags);
    assert_eq!(["first", "second"].map(|it| is_let_in(&broker, "root", it)), [false, true]);
}

#[test]
#[ignore = "needs root and iproute2, to make a network namespace"]
fn a_first_start_beyond_loopback_makes_a_random_password() {
    let in_a_namespace = || {
        // SAFETY: `unshare` reads no memory, and moves only this thread and its children.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
        assert!(
            std::process::Command::new("ip")
                .args(["link", "set", "lo", "up"])
                .status()
                .unwrap()
                .success()
        );
        for listener in ["--amqp-listen", "--http-listen"] {
            let broker = Broker::with(&[listener, "0.0.0.0:0"]);
            let password = random_password(&broker);
            assert!(
                is_let_in(&broker, "admin", &password) && !is_let_in(&broker, "guest", "guest")
            );
            assert!(broker.log().contains("admin-password") && !broker.log().contains(&password));
        }
    };
    std::thread::spawn(in_a_namespace).join().unwrap();
}

#[test]
fn the_owner_of_the_host_can_get_back_in() {
    let mut site = Site::start();
    site.delete("users/guest");
    let mut passwords = Vec::new();
    for _ in 0..2 {
        site.restart(&["--reset-admin", "true", "--admin-user", "ann"]);
        passwords.push(random_password(&site.broker));
    }
    site.restart(&[]);
    assert!(
        !is_let_in(&site.broker, "ann", PASSWORD) && !is_let_in(&site.broker, "ann", &passwords[0])
    );
    let ann = Http::user(&site.broker, "ann", &passwords[1]);
    assert_eq!(names(&ann, "/api/permissions", "vhost"), ["/", "v"]);
}

#[test]
fn each_vhost_of_the_settings_is_granted_to_the_first_user_once() {
    let mut site = Site::start();
    site.delete("permissions/v/guest");
    site.restart(&["--vhosts", "/,v,other,new"]);
    assert_eq!(names(&site.admin, "/api/users/guest/permissions", "vhost"), ["/", "other", "new"]);
    assert_eq!(names(&site.admin, "/api/users/ann/permissions", "vhost"), ["v"]);
}

#[test]
fn a_password_that_cannot_be_used_stops_the_start() {
    let home = TempDir::new().unwrap();
    let start = || {
        let mut command = leveret(home.path());
        command.args(["--shards", "1"]);
        command
    };
    failure(start().env(VARIABLE, ""), 1, &["empty"]);
    failure(start().args(["--admin-password-file", "missing"]), 1, &["cannot read", "missing"]);
    failure(start().env(VARIABLE, "x").args(["--admin-password-file", "f"]), 1, &["not both"]);
    fs::write(home.path().join("spaced"), "secret \n").unwrap();
    failure(start().args(["--admin-password-file", "spaced"]), 1, &["white space"]);
}

#[test]
fn no_secret_is_logged_shown_or_stored_and_the_data_is_private() {
    let mut broker = Broker::custom(|command, _| {
        // SAFETY: `umask` is a plain system call.
        unsafe {
            before_exec(command, || {
                libc::umask(0);
                0
            })
        };
        command.env(VARIABLE, "secret-1").args(["--shards", "2", "--log-level", "trace"])
    });
    let admin = Http::user(&broker, "admin", "secret-1");
    admin.ok("PUT", "/api/users/ann", json!({"password": "secret-2", "tags": ""}));
    assert_eq!(["secret-2", "secret-3"].map(|it| is_let_in(&broker, "ann", it)), [true, false]);
    assert_eq!(Http::user(&broker, "ann", "secret-4").call("GET", "/api/whoami", Null).0, 401);
    let help = leveret(broker.home()).env(VARIABLE, "secret-1").arg("--help").output().unwrap();
    broker.stop();
    let stored = snapshot(&data_dir(&broker)).into_values();
    for bytes in stored.chain([broker.log().into(), help.stdout]) {
        assert!(!String::from_utf8_lossy(&bytes).contains("secret-"));
    }
    broker.restart(&["--reset-admin", "true"]);
    broker.stop();
    assert_private(&data_dir(&broker));
}

fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    fs::read_dir(path)
        .into_iter()
        .flatten()
        .for_each(|entry| assert_private(&entry.unwrap().path()));
}
