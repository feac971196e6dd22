//! The routes of `routes.txt`, which must be all that the broker has.

use std::collections::BTreeSet;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;

const HOST: &str = "Host: localhost";
const TAGS: [&str; 5] =
    ["impersonator", "management", "policymaker", "monitoring", "administrator"];

struct Route {
    line: &'static str,
    method: &'static str,
    template: &'static str,
    parts: &'static str,
    tag: &'static str,
    needs: Vec<Need<'static>>,
    body: Value,
}

fn routes() -> impl Iterator<Item = Route> {
    let lines = include_str!("routes.txt").lines();
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let mut columns = line.split('|').map(str::trim);
        let [route, parts, needs, body] = [(); 4].map(|()| columns.next().unwrap_or_default());
        let (method, template) = route.split_once(' ').unwrap();
        let (tags, needs): (Vec<_>, _) = parse(needs).into_iter().partition(|need| need.0 == "tag");
        let tag = tags.first().map_or("management", |need| need.1);
        let body = if body.is_empty() { Null } else { serde_json::from_str(body).unwrap() };
        Route { line, method, template, parts, tag, needs, body }
    })
}

impl Route {
    fn path(&self, site: &Site) -> String {
        let mut parts = self.parts.split(' ');
        let fill = |part: &'static str| match part {
            "{vhost}" => "v",
            _ if part.starts_with('{') => parts.next().unwrap(),
            _ => part,
        };
        let mut path = self.template.split('/').map(fill).collect::<Vec<_>>().join("/");
        for (word, list) in [("CONNECTION", "/api/vhosts/v/connections"), ("NODE", "/api/nodes")] {
            if path.contains(word) {
                let name = site.admin.get(list)[0]["name"].take();
                path = path.replace(
                    word,
                    &utf8_percent_encode(name.as_str().unwrap(), NON_ALPHANUMERIC).to_string(),
                );
            }
        }
        path.replace("PORT", &site.broker.amqp.port().to_string())
    }

    fn call(&self, site: &Site) -> (u16, String) {
        let (status, body) =
            site.http("ann").call(self.method, &self.path(site), self.body.clone());
        (status, body.to_string())
    }

    fn expect_refusal(&self, bench: &mut Bench, why: &str, words: &str) {
        let (status, body) = match self.method {
            "GET" => self.call(&bench.site),
            _ => bench.unchanged_by(self.line, |site| self.call(site)),
        };
        assert!(status == 401 && body.contains(words), "{} {why}: {status} {body}", self.line);
    }

    fn try_all_ways(&self, bench: &mut Bench) {
        let mut ann = bench.site.admin.get("/api/users/ann");
        let mut set_tag = |bench: &Bench, tag: &str| {
            ann["tags"] = tag.into();
            bench.site.put("users/ann", ann.clone());
        };
        bench.grant(|_| ".*".into());
        let suffices = |tag: &str| {
            [self.tag, "administrator"].contains(&tag)
                || (self.tag == "management" && tag != "impersonator")
        };
        for tag in TAGS.into_iter().filter(|tag| !suffices(tag)) {
            set_tag(bench, tag);
            self.expect_refusal(bench, tag, "");
        }

        // No tag stands in for a permission, so where one is needed even the highest is refused.
        set_tag(bench, if self.needs.is_empty() { self.tag } else { "administrator" });
        for &need in &self.needs {
            let words = bench.grant_all_but(need);
            self.expect_refusal(bench, need.0, &words);
        }
        if !["monitoring", "administrator"].contains(&self.tag) {
            bench.site.delete("permissions/v/ann");
            self.try_from_the_wrong_vhost(bench);
            let contents = ["queues", "exchanges", "bindings", "policies", "parameters"];
            if self.method == "GET" && contents.iter().any(|it| self.template.contains(it)) {
                set_tag(bench, "monitoring,policymaker");
                self.try_from_the_wrong_vhost(bench);
            }
        }

        set_tag(bench, self.tag);
        bench.grant_only(&self.needs);
        let (status, body) = self.call(&bench.site);
        assert!((200..300).contains(&status), "{}: {status} {body}", self.line);
        if self.method != "GET" {
            bench.reset();
        }
    }

    fn try_from_the_wrong_vhost(&self, bench: &mut Bench) {
        if self.template.contains("{vhost}") {
            self.expect_refusal(bench, "from another vhost", "virtual host");
        } else if self.method == "GET" {
            let (status, body) = self.call(&bench.site);
            let shows_too_much = body.contains("\"v\"") || body.contains("\"bob\"");
            assert!(status == 200 && !shows_too_much, "{}: {status} {body}", self.line);
        }
    }
}

#[test]
fn every_route_that_reads() {
    let mut bench = Bench::start();
    routes().filter(|route| route.method == "GET").for_each(|route| route.try_all_ways(&mut bench));
}

#[test]
fn every_route_that_acts() {
    let mut bench = Bench::start();
    routes().filter(|route| route.method != "GET").for_each(|route| route.try_all_ways(&mut bench));
}

#[test]
fn no_route_answers_without_a_login_or_to_a_foreign_page() {
    let mut bench = Bench::start();
    let (guest, wrong) = (basic("guest", "guest"), basic("guest", ""));
    bench.unchanged_by("a request without a login", |site| {
        for route in routes() {
            for (headers, status) in [
                (&[HOST][..], 401),
                (&[HOST, &wrong], 401),
                (&[HOST, "Authorization: Bearer none"], 401),
                (&["Host: rebound.test", &guest], 401),
                (&[HOST, &guest, "Origin: http://foreign.test"], 403),
            ] {
                let line = format!("{} {}", route.method, route.path(site));
                assert_eq!(request(&site.broker, &line, headers).0, status, "{line} {headers:?}");
            }
        }
    });
}

#[test]
fn the_table_has_every_route() {
    // axum lists a router's paths only in its debug output, and a path's methods only in `Allow`.
    let described = format!("{:?}", leveret::http::routes());
    let paths: BTreeSet<_> = described.split('"').filter(|text| text.starts_with('/')).collect();
    let broker = Broker::start();
    let mut found = BTreeSet::new();
    for path in paths.into_iter().filter(|path| !path.contains("axum_fallback")) {
        let (_, response) =
            request(&broker, &format!("TRACE {}", path.replace(['{', '}'], "")), &[HOST]);
        let allowed = response.lines().find_map(|line| line.strip_prefix("allow: "));
        let methods = allowed.unwrap_or_else(|| panic!("{path}: {response}")).split(',');
        found.extend(
            methods.filter(|method| *method != "HEAD").map(|method| (method.to_owned(), path)),
        );
    }
    let is_public = |path: &str| ["/", "/health"].contains(&path) || path.starts_with("/assets/");
    found.retain(|(method, path)| method != "GET" || !is_public(path));
    let listed = routes().map(|route| (route.method.to_owned(), route.template)).collect();
    let differing: Vec<_> = found.symmetric_difference(&listed).collect();
    assert!(differing.is_empty(), "bring routes.txt up to date with {differing:?}");
}
