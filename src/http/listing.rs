//! RabbitMQ's options for a list: filtering by name, sorting, paging and choosing columns.

use std::cmp::Ordering;
use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, Query};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use fancy_regex::RegexBuilder;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, Result};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
/// A whole list is written this many rows at a time, with other requests in between.
const CHUNK_ROWS: usize = 256;
const MAX_BACKTRACKS: usize = 1000;

/// One item of a list. It becomes JSON only if it is sent.
pub trait Row: Send + 'static {
    fn name(&self) -> &str;

    fn render(&self) -> Value;

    /// A long list should know its usual fields without rendering.
    fn sort_key(&self, field: &str) -> Value {
        field_at(&self.render(), field).clone()
    }
}

impl Row for Value {
    fn name(&self) -> &str {
        self["name"].as_str().unwrap_or_default()
    }

    fn render(&self) -> Value {
        self.clone()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    use_regex: bool,
    sort: String,
    sort_reverse: bool,
    columns: String,
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = Query::try_from_uri(&parts.uri);
        Ok(query.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?.0)
    }
}

impl Listing {
    /// `rows` come in the order that they should have if the request names none.
    pub fn respond<R: Row>(self, mut rows: Vec<R>) -> Result<Response> {
        let total_count = rows.len();
        self.filter(&mut rows)?;
        if !self.sort.is_empty() {
            let mut keyed: Vec<_> = rows.drain(..).map(|r| (r.sort_key(&self.sort), r)).collect();
            keyed.sort_by(|(one, _), (other, _)| compare(one, other));
            rows.extend(keyed.into_iter().map(|(_, row)| row));
        }
        if self.sort_reverse {
            rows.reverse();
        }
        match self.page {
            Some(page) => self.page(page, &rows, total_count),
            None => Ok(self.stream(rows)),
        }
    }

    /// The columns that the request asks for, of one item.
    pub fn select(&self, item: Value) -> Value {
        if self.columns.is_empty() {
            return item;
        }
        let mut selected = json!({});
        for column in self.columns.split(',') {
            let value = field_at(&item, column);
            if !value.is_null() {
                *column.split('.').fold(&mut selected, |at, part| &mut at[part]) = value.clone();
            }
        }
        selected
    }

    fn filter(&self, rows: &mut Vec<impl Row>) -> Result<()> {
        if self.name.is_empty() {
            return Ok(());
        }
        let pattern =
            if self.use_regex { (&self.name).into() } else { fancy_regex::escape(&self.name) };
        let mut builder = RegexBuilder::new(&pattern);
        let regex = builder.case_insensitive(true).backtrack_limit(MAX_BACKTRACKS).build();
        let regex = regex.map_err(ApiError::bad_request)?;
        let mut failure = None;
        rows.retain(|row| {
            failure.is_none()
                && regex.is_match(row.name()).map_err(|it| failure = Some(it)) == Ok(true)
        });
        failure.map_or(Ok(()), |failure| Err(ApiError::bad_request(failure)))
    }

    fn page(&self, page: usize, rows: &[impl Row], total_count: usize) -> Result<Response> {
        let page_size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            return Err(ApiError::bad_request(format_args!(
                "page counts from 1, and page_size is from 1 to {MAX_PAGE_SIZE}"
            )));
        }
        let page_count = rows.len().div_ceil(page_size);
        if page > page_count.max(1) {
            return Err(ApiError::bad_request("page_out_of_range"));
        }
        let items = rows.iter().skip((page - 1) * page_size).take(page_size);
        let items: Vec<_> = items.map(|row| self.select(row.render())).collect();
        let page = json!({
            "filtered_count": rows.len(),
            "item_count": items.len(),
            "items": items,
            "page": page,
            "page_count": page_count,
            "page_size": page_size,
            "total_count": total_count,
        });
        Ok(Json(page).into_response())
    }

    fn stream(self, rows: Vec<impl Row>) -> Response {
        let chunks = futures_lite::stream::unfold(
            (self, rows.into_iter(), Some(b'[')),
            async |(listing, mut rows, lead)| {
                tokio::task::yield_now().await;
                let mut chunk = vec![lead?];
                for row in rows.by_ref().take(CHUNK_ROWS) {
                    let item = listing.select(row.render());
                    serde_json::to_writer(&mut chunk, &item).expect("memory takes any JSON");
                    chunk.push(b',');
                }
                chunk.pop_if(|last| *last == b',');
                let lead = (rows.len() > 0).then_some(b',');
                chunk.extend(lead.is_none().then_some(b']'));
                Some((Ok::<_, Infallible>(chunk), (listing, rows, lead)))
            },
        );
        ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(chunks)).into_response()
    }
}

/// `path` has dots between the names of nested fields.
fn field_at<'a>(item: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(item, |at, part| &at[part])
}

/// What lacks the field comes first.
fn compare(one: &Value, other: &Value) -> Ordering {
    let key = |value: &'_ Value| (value.as_bool(), value.as_f64());
    let by_number = key(one).partial_cmp(&key(other)).expect("JSON has no NaN");
    by_number.then_with(|| one.as_str().cmp(&other.as_str()))
}
