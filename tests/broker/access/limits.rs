//! How many connections and channels a user and a virtual host may have.

use amq_protocol::protocol::channel;

use super::site::*;
use crate::amqp10::raw::*;
use crate::support::*;

#[test]
fn connections_of_both_protocols_count_until_they_end_in_any_way() {
    let site = Site::start();
    for (limit, refusal) in [
        ("user-limits/ann/max-connections", "user connection limit (2) is reached"),
        (
            "vhost-limits/v/max-connections",
            "refused for user 'ann': connection limit (2) is reached",
        ),
    ] {
        site.put(limit, json!({"value": 2}));
        let [wire, other] = [(); 2].map(|()| poll("room", || site.try_wire("ann", "v").ok()));
        other.close();
        let raw = site.raw("ann");
        assert_refused(site.try_wire("ann", "v"), refusal);
        assert_refused(site.try_raw("ann", "v"), "resource-limit-exceeded");
        site.try_wire("guest", "other").unwrap();
        drop((wire, raw));
        let _both = [(); 2].map(|()| poll("room", || site.try_wire("ann", "v").ok()));
        site.put(limit, json!({"value": -1}));
        site.wire("ann");
    }
}

#[test]
fn channels_and_sessions_count_across_a_users_connections() {
    let site = Site::start();
    site.put("user-limits/ann/max-channels", json!({"value": 2}));
    let (mut wire, mut raw) = (site.wire("ann"), site.raw("ann"));
    assert_refused(site.try_wire("ann", "v"), "maximum allowed user limit of (2)");
    assert_refused(site.try_raw("ann", "v"), "resource-limit-exceeded");
    raw.send(END, vec![]);
    raw.expect(END);
    wire.open_channel(2);
    wire.close_channel(2);
    site.wire("ann").close();
    wire.open_channel(2);
    wire.send(3, channel::Open {});
    assert_refused(answer(&mut wire), "NOT_ALLOWED");
}
