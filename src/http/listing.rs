//! RabbitMQ's options for a list: filtering by name, sorting, paging and choosing columns.

use std::ops::Range;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use fancy_regex::RegexBuilder;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::json::Options;
use crate::access::check_pattern_cost;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
/// A whole list is written this many rows at a time, with other requests in between.
const CHUNK_ROWS: usize = 256;
/// Of `name`, `sort` and `columns`, each of which costs every row some work.
const MAX_OPTION_BYTES: usize = 2048;
const MAX_BACKTRACKS: usize = 1000;
/// No other request is served while a pattern is tried on the queues.
const MAX_FILTER_TIME: Duration = Duration::from_secs(1);

/// Fields that all items of a list may lack for now, or whose own fields clients choose.
const OPEN_FIELDS: [&str; 9] = [
    "arguments",
    "client_properties",
    "container_id",
    "definition",
    "idle_since",
    "message_stats",
    "policy",
    "user_provided_name",
    "value",
];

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

/// What lacks the field comes first.
#[derive(PartialEq, PartialOrd)]
pub struct SortKey(Option<bool>, Option<f64>, Option<String>);

impl From<Value> for SortKey {
    fn from(value: Value) -> Self {
        Self(value.as_bool(), value.as_f64(), value.as_str().map(Into::into))
    }
}

/// The rows that a request asks for, in order.
pub struct Chosen<R> {
    rows: Vec<R>,
    filtered_count: usize,
    total_count: usize,
}

impl<R> Chosen<R> {
    pub fn map<T>(self, change: impl FnMut(R) -> T) -> Chosen<T> {
        let Self { rows, filtered_count, total_count } = self;
        Chosen { rows: rows.into_iter().map(change).collect(), filtered_count, total_count }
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

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Options::<Self>(listing) = Options::from_request_parts(parts, state).await?;
        let texts = [&listing.name, &listing.sort, &listing.columns];
        if texts.iter().any(|text| text.len() > MAX_OPTION_BYTES) {
            return Err(ApiError::bad_request(format_args!(
                "name, sort and columns may each have at most {MAX_OPTION_BYTES} bytes"
            )));
        }
        Ok(listing)
    }
}

impl Listing {
    /// `rows` come in the order that they should have if the request names none.
    pub fn respond<R: Row>(self, rows: Vec<R>) -> Result<Response> {
        let is_open = self.sort.split('.').next().is_some_and(|name| OPEN_FIELDS.contains(&name));
        let has_field = |row: &R| find_field(&row.render(), &self.sort).is_some();
        if !(self.sort.is_empty() || rows.is_empty() || is_open || rows.iter().any(has_field)) {
            return Err(self.unknown_sort());
        }
        let chosen = self.choose(rows, R::name, |row| SortKey::from(row.sort_key(&self.sort)))?;
        Ok(self.send(chosen))
    }

    pub fn is_paged(&self) -> bool {
        self.page.is_some()
    }

    pub fn sort_field(&self) -> &str {
        &self.sort
    }

    pub fn unknown_sort(&self) -> ApiError {
        ApiError::bad_request(format_args!(
            "cannot sort by '{}': this list has no such field",
            self.sort
        ))
    }

    /// The first half of [`Self::respond`], for rows that are only borrowed. `key` gives a row's
    /// [`Self::sort_field`].
    pub fn choose<R, K: PartialOrd>(
        &self,
        mut rows: Vec<R>,
        name: impl Fn(&R) -> &str,
        key: impl Fn(&R) -> K,
    ) -> Result<Chosen<R>> {
        let total_count = rows.len();
        self.filter(&mut rows, name)?;
        let filtered_count = rows.len();
        let mut span = self.span(filtered_count)?;
        if self.sort_reverse {
            span = filtered_count - span.end..filtered_count - span.start;
        }
        let mut rows = match self.sort.is_empty() {
            true => rows.drain(span).collect(),
            false => sorted_span(rows, key, span),
        };
        if self.sort_reverse {
            rows.reverse();
        }
        Ok(Chosen { rows, filtered_count, total_count })
    }

    pub fn send(self, chosen: Chosen<impl Row>) -> Response {
        let Some(page) = self.page else { return self.stream(chosen.rows) };
        let items: Vec<_> = chosen.rows.iter().map(|row| self.select(row.render())).collect();
        let mut page = json!({
            "filtered_count": chosen.filtered_count,
            "item_count": items.len(),
            "page": page,
            "page_count": chosen.filtered_count.div_ceil(self.page_size()),
            "page_size": self.page_size(),
            "total_count": chosen.total_count,
        });
        page["items"] = items.into();
        Json(page).into_response()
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

    fn filter<R>(&self, rows: &mut Vec<R>, name: impl Fn(&R) -> &str) -> Result<()> {
        if self.name.is_empty() {
            return Ok(());
        }
        let pattern = match self.use_regex {
            true => check_pattern_cost(&self.name).map(|()| (&self.name).into()),
            false => Ok(fancy_regex::escape(&self.name)),
        };
        let mut builder = RegexBuilder::new(&pattern.map_err(ApiError::bad_request)?);
        let regex = builder.case_insensitive(true).backtrack_limit(MAX_BACKTRACKS).build();
        let (regex, began) = (regex.map_err(ApiError::bad_request)?, Instant::now());
        let mut kept = Vec::new();
        for row in rows.drain(..) {
            if self.use_regex && began.elapsed() > MAX_FILTER_TIME {
                return Err(ApiError::bad_request("the pattern takes too long on this list"));
            }
            if regex.is_match(name(&row)).map_err(ApiError::bad_request)? {
                kept.push(row);
            }
        }
        *rows = kept;
        Ok(())
    }

    fn page_size(&self) -> usize {
        self.page_size.unwrap_or(DEFAULT_PAGE_SIZE)
    }

    /// Which of `count` rows are asked for.
    fn span(&self, count: usize) -> Result<Range<usize>> {
        let (Some(page), page_size) = (self.page, self.page_size()) else { return Ok(0..count) };
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            return Err(ApiError::bad_request(format_args!(
                "page counts from 1, and page_size is from 1 to {MAX_PAGE_SIZE}"
            )));
        }
        if page > count.div_ceil(page_size).max(1) {
            return Err(ApiError::bad_request("page_out_of_range"));
        }
        Ok((page - 1) * page_size..count.min(page * page_size))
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
                Some((Ok::<_, !>(chunk), (listing, rows, lead)))
            },
        );
        ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(chunks)).into_response()
    }
}

/// `path` has dots between the names of nested fields.
fn find_field<'a>(item: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(item, |at, part| at.get(part))
}

fn field_at<'a>(item: &'a Value, path: &str) -> &'a Value {
    find_field(item, path).unwrap_or(&Value::Null)
}

/// The rows that a stable sort would put in `span`, without sorting the others.
fn sorted_span<R, K: PartialOrd>(
    rows: Vec<R>,
    key: impl Fn(&R) -> K,
    span: Range<usize>,
) -> Vec<R> {
    let mut keys: Vec<_> = rows.iter().map(key).zip(0..).collect();
    let compare = |one: &(K, usize), other: &_| one.partial_cmp(other).expect("no key is NaN");
    if span.end < keys.len() {
        keys.select_nth_unstable_by(span.end, compare);
    }
    if span.start > 0 {
        keys[..span.end].select_nth_unstable_by(span.start, compare);
    }
    let keys = &mut keys[span];
    keys.sort_unstable_by(compare);
    let mut rows: Vec<_> = rows.into_iter().map(Some).collect();
    keys.iter().filter_map(|(_, place)| rows[*place].take()).collect()
}
