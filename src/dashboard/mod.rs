//! The dashboard's files, compiled into the binary and served as they are.
//!
//! They hold no data, so they need no login. The page may run only these scripts, can turn no
//! string into markup, talks only to this origin, and cannot be framed.

mod files;

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::Router;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 6] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    // A browser asks each time whether its copy is current, so an upgrade never mixes versions.
    (header::CACHE_CONTROL, "no-cache"),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    files::FILES.iter().fold(Router::new(), |routes, &(name, text)| {
        let path = if name == "index.html" { "/".into() } else { format!("/{name}") };
        let (content_type, tag) = (content_type(name), entity_tag(text));
        let serve = async move |request: HeaderMap| {
            let is_current = request.get(header::IF_NONE_MATCH).is_some_and(|held| *held == tag);
            let headers = (HEADERS, [(header::ETAG, tag)]);
            if is_current {
                (StatusCode::NOT_MODIFIED, headers, ()).into_response()
            } else {
                (headers, [(header::CONTENT_TYPE, content_type)], text).into_response()
            }
        };
        routes.route(&path, get(serve))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => panic!("{name} is of no known type"),
    }
}

fn entity_tag(text: &str) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("\"{:x}\"", hasher.finish())
}
