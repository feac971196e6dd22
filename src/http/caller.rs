//! Who sent a request, and what it may see and do.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::{self, AsHeaderName, HeaderValue};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_shards::ids::VhostId;
use leveret_shards::topology::{ExchangeEntry, Topology};

use super::Api;
use super::error::{ApiError, Result};
use super::serve::Origin;
use crate::access::{Action, Credentials, GUEST, Tag, User, is_topic};
use crate::lobby::Seat;

/// A user with a management tag. A route that takes it answers nobody else.
pub struct Caller {
    pub(super) user: Arc<User>,
    /// If it came with one, in place of a password.
    pub(super) token: Option<String>,
    topology: Topology,
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Response> {
        let origin: &Origin = parts.extensions.get().expect("every request is given its origin");
        if is_from_a_foreign_page(&parts.headers) {
            let reason = "a page of another site may not use this API";
            return Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", reason).into_response());
        }
        let caller = Self::identify(&parts.headers, origin.address, api).await;
        let caller = caller.map_err(|error| challenge(error, &parts.headers))?;
        caller.require(Tag::Management).map_err(IntoResponse::into_response)?;
        parts.extensions.get().into_iter().for_each(Seat::hold);
        Ok(caller)
    }
}

impl Caller {
    pub fn name(&self) -> &str {
        &self.user.name
    }

    pub fn has(&self, tag: Tag) -> bool {
        self.user.has(tag)
    }

    pub fn require(&self, tag: Tag) -> Result<()> {
        match tag {
            _ if self.has(tag) => Ok(()),
            Tag::Management => Err("Not management user"),
            Tag::Monitoring => Err("Not monitor user"),
            Tag::Administrator => Err("Not administrator user"),
            Tag::Policymaker | Tag::Impersonator => Err("User not authorised to access object"),
        }
        .map_err(ApiError::not_authorized)
    }

    /// A virtual host to look into or act in: one where it has a permission, or any for an
    /// administrator.
    pub fn vhost(&self, name: &str) -> Result<VhostId> {
        self.find_vhost(name, Tag::Administrator)
    }

    /// A virtual host whose totals, limits and clients it may see.
    pub fn watched_vhost(&self, name: &str) -> Result<VhostId> {
        self.find_vhost(name, Tag::Monitoring)
    }

    pub fn find_vhost(&self, name: &str, opens_all: Tag) -> Result<VhostId> {
        let vhost = self.topology.vhost(name).ok_or_else(ApiError::not_found)?.vhost;
        self.reaches(vhost, opens_all).then_some(vhost).ok_or_else(no_access)
    }

    /// Whether it has a permission there, or else the tag.
    pub fn reaches(&self, vhost: VhostId, opens_all: Tag) -> bool {
        self.user.rights(vhost).is_some() || self.has(opens_all)
    }

    /// No tag stands in for a permission.
    pub fn check(&self, vhost: VhostId, action: Action) -> Result<()> {
        self.check_routing(vhost, None, action)
    }

    /// For publishing to `exchange` or binding to it, where its type counts.
    pub fn check_routing(
        &self,
        vhost: VhostId,
        exchange: Option<&ExchangeEntry>,
        action: Action,
    ) -> Result<()> {
        let rights = self.user.rights(vhost).ok_or_else(no_access)?;
        Ok(rights.check(action, &|_| is_topic(exchange))?)
    }

    async fn identify(headers: &HeaderMap, client: SocketAddr, api: &Api) -> Result<Self> {
        let refused = |reason| ApiError::new(StatusCode::UNAUTHORIZED, "not_authorized", reason);
        let (scheme, secret) = text(headers, header::AUTHORIZATION)
            .and_then(|it| it.split_once(' '))
            .unwrap_or_default();
        let (user, token) = match &*scheme.to_ascii_lowercase() {
            "basic" => {
                let pair = BASE64_STANDARD.decode(secret.trim()).unwrap_or_default();
                let mut parts = pair.splitn(2, |byte| *byte == b':');
                let (name, password) =
                    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
                (api.access.log_in(Credentials::Password { name, password }, client).await, None)
            }
            "bearer" => (api.sessions.user(secret.trim(), api.access), Some(secret.trim().into())),
            _ => (None, None),
        };
        let user = user.ok_or_else(|| refused("Not_Authorized"))?;
        if *user.name == *GUEST && !is_local(headers, client) {
            return Err(refused("User can only log in via localhost"));
        }
        Ok(Self { user, token, topology: api.topology.clone() })
    }
}

fn no_access() -> ApiError {
    ApiError::not_authorized("User not authorised to access virtual host")
}

/// A script has a login form of its own, and wants no dialogue from the browser.
fn challenge(error: ApiError, headers: &HeaderMap) -> Response {
    let mut response = error.into_response();
    if !headers.contains_key("x-requested-with") {
        let basic = HeaderValue::from_static("Basic realm=\"Leveret\", charset=\"UTF-8\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, basic);
    }
    response
}

/// A browser adds the password that it has been given to any page's requests. It sends
/// `Sec-Fetch-Site` only over TLS and to localhost, and `Origin` only if the request can do harm.
fn is_from_a_foreign_page(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(page) = headers.get(header::ORIGIN).or(headers.get(header::REFERER)) else {
        return false;
    };
    let page = Uri::try_from(page.as_bytes()).ok().filter(|page| page.scheme().is_some());
    page.zip(host(headers)).is_none_or(|(page, host)| page.authority() != Some(&host))
}

/// A foreign page can have its own name resolve to loopback, and a proxy on this host makes every
/// client come from there. Both show in the headers.
fn is_local(headers: &HeaderMap, client: SocketAddr) -> bool {
    let is_ours = |host: Authority| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    };
    let is_forwarded = ["forwarded", "x-forwarded-for", "x-real-ip"]
        .iter()
        .any(|name| headers.contains_key(*name));
    client.ip().to_canonical().is_loopback()
        && !is_forwarded
        && (!headers.contains_key(header::HOST) || host(headers).is_some_and(is_ours))
}

fn host(headers: &HeaderMap) -> Option<Authority> {
    text(headers, header::HOST)?.parse().ok()
}

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
