//! Statistics over all reports.

use std::str::FromStr;

use hopscope_index::IndexReader;
use hopscope_index::stats::{Answer, By, HeatMap, Metric, Question, Sums};
use hopscope_model::ledger::Gap;
use hopscope_model::{Listing, Timestamp};
use schemars::json_schema;

use crate::context::Context;
use crate::route::{ApiResult, LIMIT, Parameter, Route, json, routes};
use crate::{ApiError, Parameters, now};

/// Each has a value for every column.
const MAX_HEAT_ROWS: usize = 1000;

const BY: Parameter = Parameter {
    schema: |_| json_schema!({"enum": By::NAMES}),
    ..Parameter::optional::<String>("by", "What a row stands for, which is a port unless given")
};
const METRIC: Parameter = Parameter {
    schema: |_| json_schema!({"enum": ["latency", "depth", "drops"]}),
    ..Parameter::optional::<String>("metric", "What to draw, which is the latency unless given")
};
const SLO: Parameter =
    Parameter::optional::<String>("slo", "A latency to hold packets and minutes to, such as 50us");
const AGAINST: Parameter = Parameter::optional::<String>(
    "against",
    "Also give the period that was this much earlier, such as 7d. Without `since`, it is the period's length too",
);
const ROWS: Parameter =
    Parameter { help: "The most rows to give: 1 to 100,000, and 1,000 unless given", ..LIMIT };

pub fn routes() -> Vec<Route> {
    routes![
        /// Percentiles of latency and depth over all reports, worst first
        ///
        /// Without `since`, the period is the last day for which there are statistics. With `by=pair`, `node` is either
        /// end. [Statistics](../guides/statistics.md) explains the rows.
        Reader GET("/api/v1/stats", "stats", stats).filters(Listing::Stats).takes(&[BY, SLO, AGAINST, ROWS]),
        /// The same period in up to 150 columns
        Reader GET("/api/v1/stats/heatmap", "statsHeatMap", heat_map).filters(Listing::Stats).takes(&[BY, METRIC, LIMIT]),
        /// The histograms behind the percentiles
        ///
        /// Unlike percentiles, those of several collectors can be added up.
        Reader GET("/api/v1/stats/histograms", "statsHistograms", histograms).filters(Listing::Stats).takes(&[BY, SLO]),
    ]
}

fn question(parameters: &mut Parameters) -> Result<Question, ApiError> {
    let by = parameters.take("by", By::from_str)?.unwrap_or_default();
    Ok(Question::new(by, parameters.filters(Listing::Stats)?, 0))
}

fn finish(parameters: Parameters, refusal: Option<(&str, &str)>) -> Result<(), ApiError> {
    parameters.finish()?;
    refusal.map_or(Ok(()), |(name, cause)| Err(ApiError::BadRequest(format!("{name}: {cause}"))))
}

/// Statistics are stored apart from the index, and do not fail with it.
fn gaps(index: &IndexReader, since: Timestamp, until: Option<Timestamp>) -> Result<Vec<Gap>, ApiError> {
    Ok(index.gaps(Some(since), until).unwrap_or_else(|_| index.recent_gaps(Some(since), until)))
}

async fn stats(context: Context, mut parameters: Parameters) -> ApiResult<Answer> {
    let question = Question {
        slo: parameters.take("slo", str::parse)?,
        against: parameters.take("against", str::parse)?,
        limit: parameters.count("limit", Question::MAX_LIMIT)?.unwrap_or(1000),
        ..question(&mut parameters)?
    };
    finish(parameters, question.refusal())?;
    let names = context.inventory();
    context
        .query(move |appliance| {
            let (answer, index) = (appliance.statistics()?.answer(&question, now())?, appliance.index()?);
            json(answer.with_gaps(&question, |since, until| gaps(&index, since, until))?.named(&*names))
        })
        .await
}

async fn heat_map(context: Context, mut parameters: Parameters) -> ApiResult<HeatMap> {
    let question = Question {
        limit: parameters.count("limit", MAX_HEAT_ROWS)?.unwrap_or(100),
        ..question(&mut parameters)?
    };
    let metric = parameters.take("metric", Metric::from_str)?.unwrap_or_default();
    let refusal = match (question.by, metric) {
        (By::Uplinks, _) => Some(("by", "uplinks have no heat map; ask for the node's ports")),
        (By::Pair, Metric::Depth) => Some(("metric", "a pair has no queue depth")),
        _ => question.refusal(),
    };
    finish(parameters, refusal)?;
    context
        .query(move |appliance| {
            let (mut map, index) =
                (appliance.statistics()?.heat_map(&question, metric, now())?, appliance.index()?);
            map.period.note_gaps(&question, |since, until| gaps(&index, since, until))?;
            json(map)
        })
        .await
}

async fn histograms(context: Context, mut parameters: Parameters) -> ApiResult<Sums> {
    let question = Question { slo: parameters.take("slo", str::parse)?, ..question(&mut parameters)? };
    finish(parameters, question.refusal())?;
    context.query(move |appliance| json(appliance.statistics()?.sums(&question, now())?)).await
}
