//! Query parameters. One that is unknown or unreadable is refused by name, since ignoring a filter
//! would give a wrong answer that looks right.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use hopscope_inventory::Inventory;
use hopscope_model::{FilterKind, Filters, Listing, MAX_PAGE, Span};

use crate::{ApiError, now};

const DEFAULT_LIMIT: usize = 100;
const DEFAULT_WAIT: Span = Span::from_secs(10);
const MAX_WAIT: Span = Span::from_secs(30);

pub struct Parameters(Vec<(String, String)>, Arc<Inventory>);

pub struct Paging {
    pub limit: usize,
    pub cursor: Option<String>,
}

fn bad(name: &str, cause: impl Display) -> ApiError {
    ApiError::BadRequest(format!("{name}: {cause}"))
}

impl Parameters {
    /// `src-ip` is read as `src_ip`. An empty value, as a blank form field sends, is no value.
    pub fn new(pairs: Vec<(String, String)>, inventory: Arc<Inventory>) -> Self {
        Self(
            pairs
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| (name.replace('-', "_"), value))
                .collect(),
            inventory,
        )
    }

    fn take_all(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(given, _)| given == name).map(|(_, value)| value).collect()
    }

    pub fn take<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ApiError> {
        match &self.take_all(name)[..] {
            [] => Ok(None),
            [value] => parse(value).map(Some).map_err(|cause| bad(name, cause)),
            _ => Err(bad(name, "given more than once")),
        }
    }

    /// Takes every filter that applies to the listing.
    pub fn filters(&mut self, listing: Listing) -> Result<Filters, ApiError> {
        let (mut filters, mut times) = (Filters::default(), Vec::new());
        for filter in listing.filters() {
            let values = self.take_all(filter.name);
            if values.len() > 1 && filter.kind != FilterKind::Names {
                return Err(bad(filter.name, "given more than once"));
            }
            if filter.kind == FilterKind::Time {
                times.extend(values.into_iter().map(|text| (filter.name, text)));
            } else if !values.is_empty() {
                self.1
                    .set_filter(&mut filters, filter, &values.join(","))
                    .map_err(|cause| bad(filter.name, cause))?;
            }
        }
        let given = |name: &str| times.iter().find(|it| it.0 == name).map(|it| it.1.as_str());
        filters.read_times(given, || Ok(now())).map_err(|(name, cause)| bad(name, cause))?;
        Ok(filters)
    }

    /// Whether a parameter is given and not yet taken.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(given, _)| given == name)
    }

    pub fn limit(&mut self) -> Result<Option<usize>, ApiError> {
        self.count("limit", MAX_PAGE)
    }

    pub fn count(&mut self, name: &str, most: usize) -> Result<Option<usize>, ApiError> {
        self.take(name, |text| {
            let limit = text.trim().parse().ok().filter(|limit| (1..=most).contains(limit));
            limit.ok_or_else(|| format!("`{text}` is not a number from 1 to {most}"))
        })
    }

    pub fn paging(&mut self) -> Result<Paging, ApiError> {
        Ok(Paging {
            limit: self.limit()?.unwrap_or(DEFAULT_LIMIT),
            cursor: self.take("cursor", |text| Ok(text.to_owned()))?,
        })
    }

    pub fn wait(&mut self) -> Result<Duration, ApiError> {
        let wait = self.take("wait", |text| {
            let wait = Some(text.parse::<Span>()?).filter(|wait| *wait <= MAX_WAIT);
            wait.ok_or_else(|| format!("`{text}` is not a duration from 0s to {MAX_WAIT}"))
        })?;
        Ok(wait.unwrap_or(DEFAULT_WAIT).into())
    }

    pub fn finish(self) -> Result<(), ApiError> {
        self.0.first().map_or(Ok(()), |(name, _)| Err(bad(name, "this route has no such parameter")))
    }
}
