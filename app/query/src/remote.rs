//! Asks a running appliance.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hopscope_api::DEFAULT_ADDRESS;
use hopscope_model::MAX_PAGE;
use hopscope_settings::{Config, invalid_input, without_credentials};
use serde_json::Value;
use ureq::RequestBuilder;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

pub type Parameters = [(&'static str, String)];

pub fn warn_of_partial_answer() {
    tracing::warn!("some may be missing: the index lacks part of that time, or has yet to read it");
}

pub struct Remote {
    agent: ureq::Agent,
    /// May hold a user and password for a proxy, which `url` leaves out.
    address: String,
    pub url: String,
    authorization: Option<String>,
}

impl Remote {
    pub fn new(address: String, config: &Config) -> Result<Self> {
        let address = if address.contains("://") { address } else { format!("http://{address}") }
            .trim_end_matches('/')
            .to_owned();
        let url = without_credentials(&address);
        if !address
            .parse::<ureq::http::Uri>()
            .is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
        {
            return Err(invalid_input(format!(
                "url: `{url}` is not an address such as http://{DEFAULT_ADDRESS}"
            )));
        }
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .build()
            .into();
        Ok(Self {
            agent,
            address,
            url,
            authorization: (config.http.token.as_ref().or(config.http.read_token.as_ref()))
                .map(|token| format!("Bearer {}", token.expose())),
        })
    }

    pub fn get(&self, route: &str, parameters: &Parameters) -> Result<Value> {
        self.read(self.prepare(self.agent.get(format!("{}{route}", self.address)), parameters).call())
    }

    /// Of a list that has a single page.
    pub fn items(&self, route: &str) -> Result<Vec<Value>> {
        Ok(self.items_of(&self.get(route, &[])?)?.to_vec())
    }

    pub fn items_of<'a>(&self, page: &'a Value) -> Result<&'a [Value]> {
        Ok(page["items"].as_array().with_context(|| format!("{} did not answer with a list", self.url))?)
    }

    pub fn delete(&self, route: &str, parameters: &Parameters) -> Result<Value> {
        self.read(self.prepare(self.agent.delete(format!("{}{route}", self.address)), parameters).call())
    }

    pub fn post(&self, route: &str, body: &impl serde::Serialize) -> Result<Value> {
        let request = self.prepare(self.agent.post(format!("{}{route}", self.address)), &[]);
        self.read(request.content_type("application/json").send(&serde_json::to_vec(body)?))
    }

    fn prepare<B>(&self, request: RequestBuilder<B>, parameters: &Parameters) -> RequestBuilder<B> {
        let request = request.query_pairs(parameters.iter().map(|(name, value)| (*name, value.as_str())));
        self.authorization.iter().fold(request, |request, value| request.header("Authorization", value))
    }

    fn read(&self, response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Result<Value> {
        let unreachable = || {
            format!(
                "no appliance answers at {} (start one with `hopscope run`, or give --url or --from)",
                self.url
            )
        };
        let mut response = response.with_context(unreachable)?;
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_ANSWER_BYTES)
            .read_to_vec()
            .with_context(unreachable)?;
        let answer: Value = serde_json::from_slice(&body).map_err(|_| {
            anyhow!("{} is not hopscope: it answered {} without JSON", self.url, response.status())
        })?;
        match answer["error"].as_str() {
            Some(error) if matches!(response.status().as_u16(), 400 | 401) => {
                Err(invalid_input(format!("{}: {error}", self.url)))
            }
            Some(error) => Err(anyhow!("{}: {error}", self.url)),
            None => Ok(answer),
        }
    }

    /// [`Self::list`] into a vector.
    pub fn gather(
        &self,
        route: &str,
        filters: &Parameters,
        limit: usize,
        cursor: String,
        items: &mut Vec<Value>,
    ) -> Result<bool> {
        self.list(route, filters, limit, cursor, |item| {
            items.push(item.clone());
            Ok(())
        })
    }

    /// Follows cursors, from an empty one for the newest, until `limit` items have been visited. Returns whether there may be more.
    pub fn list(
        &self,
        route: &str,
        filters: &Parameters,
        limit: usize,
        mut cursor: String,
        mut visit: impl FnMut(&Value) -> Result<()>,
    ) -> Result<bool> {
        let mut wanted = limit;
        while wanted > 0 {
            let page = self.get(
                route,
                &[filters, &[("limit", wanted.min(MAX_PAGE).to_string()), ("cursor", cursor)]].concat(),
            )?;
            let items = self.items_of(&page)?;
            (page["is_partial"] == true && wanted == limit).then(warn_of_partial_answer);
            items.iter().take(wanted).try_for_each(&mut visit)?;
            wanted = wanted.saturating_sub(items.len());
            match page["next"].as_str() {
                Some(next) => cursor = next.to_owned(),
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}
