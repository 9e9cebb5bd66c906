//! Query parameters. One that is unknown or unreadable is refused by name, since ignoring a filter
//! would give a wrong answer that looks right.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use hopscope_model::{
    EventQuery, EventType, FlowFilter, MAX_PAGE, Reason, Span, Timestamp, parse_prefix, parse_protocol,
    parse_since,
};

use crate::ApiError;

const DEFAULT_LIMIT: usize = 100;
const DEFAULT_WAIT: Span = Span::from_secs(10);
const MAX_WAIT: Span = Span::from_secs(30);

pub struct Parameters(Vec<(String, String)>);

pub struct Paging {
    pub limit: usize,
    pub cursor: Option<String>,
}

fn bad(name: &str, cause: impl Display) -> ApiError {
    ApiError::BadRequest(format!("{name}: {cause}"))
}

pub fn number<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error| format!("`{text}` is not usable: {error}"))
}

impl Parameters {
    /// `src-ip` is read as `src_ip`. An empty value, as a blank form field sends, is no value.
    pub fn new(pairs: Vec<(String, String)>) -> Self {
        Self(
            pairs
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| (name.replace('-', "_"), value))
                .collect(),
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

    /// Repeated, or separated by commas.
    fn take_list<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Vec<T>, ApiError> {
        let values = self.take_all(name);
        values
            .iter()
            .flat_map(|value| value.split(','))
            .map(|item| item.trim().parse().map_err(|cause| bad(name, cause)))
            .collect()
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

    /// A time, or a duration before now.
    pub fn time(&mut self, name: &str) -> Result<Option<Timestamp>, ApiError> {
        self.take(name, |text| parse_since(text, crate::now()))
    }

    pub fn paging(&mut self) -> Result<Paging, ApiError> {
        Ok(Paging {
            limit: self.limit()?.unwrap_or(DEFAULT_LIMIT),
            cursor: self.take("cursor", |text| Ok(text.to_owned()))?,
        })
    }

    pub fn flow_filter(&mut self) -> Result<FlowFilter, ApiError> {
        Ok(FlowFilter {
            src_ip: self.take("src_ip", parse_prefix)?,
            dst_ip: self.take("dst_ip", parse_prefix)?,
            src_port: self.take("src_port", number)?,
            dst_port: self.take("dst_port", number)?,
            protocol: self.take("protocol", parse_protocol)?,
            node: self.take("node", number)?,
            since: self.time("since")?,
        })
    }

    /// Whether `type` and `reason` allow the events that describe a live flow.
    pub fn admits_live_flows(&mut self) -> Result<bool, ApiError> {
        let (types, reasons) = (self.take_list("type")?, self.take_list("reason")?);
        let is_of_flow = |kind: &EventType| {
            matches!(kind, EventType::FlowPath | EventType::FlowLatency | EventType::HopLatency)
        };
        let is_live = |reason: &Reason| matches!(reason, Reason::New | Reason::Change | Reason::Refresh);
        Ok((types.is_empty() || types.iter().any(is_of_flow))
            && (reasons.is_empty() || reasons.iter().any(is_live)))
    }

    pub fn wait(&mut self) -> Result<Duration, ApiError> {
        let wait = self.take("wait", |text| {
            let wait = Some(text.parse::<Span>()?).filter(|wait| *wait <= MAX_WAIT);
            wait.ok_or_else(|| format!("`{text}` is not a duration from 0s to {MAX_WAIT}"))
        })?;
        Ok(wait.unwrap_or(DEFAULT_WAIT).into())
    }

    pub fn event_query(&mut self) -> Result<EventQuery, ApiError> {
        Ok(EventQuery {
            filter: self.flow_filter()?,
            types: self.take_list("type")?,
            reasons: self.take_list("reason")?,
            egress_port: self.take("egress_port", number)?,
            queue_id: self.take("queue_id", number)?,
            until: self.time("until")?,
        })
    }

    pub fn finish(self) -> Result<(), ApiError> {
        self.0.first().map_or(Ok(()), |(name, _)| Err(bad(name, "this route has no such parameter")))
    }
}
