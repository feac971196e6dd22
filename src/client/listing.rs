//! Lists any kind of thing, from its description.

use serde_json::Value;

use super::Context;
use super::api::{Api, Path};
use super::failure::Result;
use super::print::{self, Column};
use super::values::items;

/// The most that the API puts on a page.
const PAGE_ROWS: usize = 500;

pub struct Resource {
    /// Its name in the API's paths.
    pub plural: &'static str,
    pub scope: Scope,
    /// Whether the broker pages and filters the list. If not, it comes whole.
    pub is_paged: bool,
    pub columns: &'static [Column<'static>],
}

/// How a list is narrowed to one virtual host.
pub enum Scope {
    Broker,
    /// `/api/queues/VHOST`
    Before,
    /// `/api/vhosts/VHOST/connections`
    After,
}

#[derive(clap::Args, Default, PartialEq)]
#[group(skip)]
pub struct ListOptions {
    /// List only those with this in their name, in any case
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,

    /// Sort by this field; --json shows the fields
    #[arg(long, value_name = "FIELD")]
    sort: Option<String>,

    /// List the last first
    #[arg(long)]
    reverse: bool,

    /// List at most this many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    /// Show these fields, separated by commas
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    columns: Vec<String>,
}

impl Resource {
    pub fn path(&self, vhost: Option<&str>) -> Path {
        match (vhost, &self.scope) {
            (Some(vhost), Scope::Before) => Path::new(&[self.plural, vhost]),
            (Some(vhost), Scope::After) => Path::new(&["vhosts", vhost, self.plural]),
            _ => Path::new(&[self.plural]),
        }
    }

    pub fn list(&self, options: &ListOptions, api: &Api, context: &Context) -> Result {
        let chosen: Vec<Column> = options.columns.iter().map(|name| (&**name, &**name)).collect();
        let columns = if chosen.is_empty() { self.columns } else { &chosen };
        let fields: Vec<_> = columns.iter().map(|(_, field)| *field).collect();
        let is_whole = context.printer.is_json && chosen.is_empty();
        let path = (self.path(context.options.vhost.as_deref()))
            .with("sort", options.sort.as_ref())
            .with("sort_reverse", options.reverse.then_some(true))
            .with("columns", (!is_whole).then(|| fields.join(",")));
        let plural = self.plural.replace('-', " ");
        let mut table = context.printer.table(&plural, columns);
        let limit = options.limit.unwrap_or(usize::MAX);
        if self.is_paged {
            for page in pages(api, path.with("name", options.filter.as_ref()), limit) {
                table.add(&page?)?;
            }
            return table.finish();
        }
        let filter = options.filter.as_deref().unwrap_or_default().to_lowercase();
        let has_filter = |row: &Value| {
            let mut texts = fields.iter().filter_map(|name| print::field(row, name).as_str());
            filter.is_empty() || texts.any(|text| text.to_lowercase().contains(&filter))
        };
        let rows = rows(&api.get(&path)?).into_iter().filter(has_filter).take(limit);
        table.finish_with(&rows.collect::<Vec<_>>())
    }
}

/// The first `limit` rows of a list, fetched as they are needed.
pub fn pages(api: &Api, path: Path, limit: usize) -> impl Iterator<Item = Result<Vec<Value>>> {
    let path = path.with("page_size", Some(limit.clamp(1, PAGE_ROWS)));
    let (mut next, mut left) = (Some(1), limit);
    std::iter::from_fn(move || {
        let number = next.take().filter(|_| left > 0)?;
        Some(api.get(&path.clone().with("page", Some(number))).map(|page| {
            let mut rows = rows(&page["items"]);
            rows.truncate(left);
            left -= rows.len();
            next = (page["page_count"].as_u64() > Some(number)).then_some(number + 1);
            rows
        }))
    })
}

fn rows(list: &Value) -> Vec<Value> {
    items(list).iter().cloned().map(without_hash).collect()
}

/// Only an export has a use for a user's hash.
pub fn without_hash(mut row: Value) -> Value {
    row.as_object_mut().map(|fields| fields.remove("password_hash"));
    row
}
