//! The other collectors of `[[collectors]]`, so that one console can show them all.
//!
//! They are sent the caller's own token, so nobody can do more through this collector than at theirs.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::{self, HeaderMap, Method, StatusCode, header};
use hopscope_explain::{Request, Response};
use hopscope_index::{IndexError, Past};
use serde::Serialize;
use serde_json::Value;

use crate::ApiError;

const SHARE_PATH: &str = "/api/v1/history";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// For a route that takes no work, which is how a collector that hangs is found out.
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);
/// Within the usual `http.query_timeout`, or a collector that hangs would cost the others' shares too.
const SHARE_TIMEOUT: Duration = Duration::from_secs(20);
const TIMEOUT: Duration = Duration::from_secs(30);
/// A joined answer does not wait for a collector that gave none this recently.
const SKIPPED_FOR: Duration = Duration::from_secs(10);
/// Above the largest incident file.
const MAX_ANSWER_BYTES: u64 = 1 << 30;

pub struct Peer {
    pub name: String,
    /// It is this process, which needs no `url`.
    pub is_own: bool,
    url: Option<String>,
    agent: ureq::Agent,
    failed: Mutex<Option<Instant>>,
}

impl Peer {
    /// From each entry's name and URL. It is empty if there is no other collector, or no way to tell which is which.
    pub fn all(own_name: &str, entries: Vec<(String, Option<String>)>) -> Vec<Self> {
        if entries.len() < 2 || entries.iter().all(|(name, url)| name != own_name && url.is_none()) {
            return Vec::new();
        }
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent: ureq::Agent = config.timeout_connect(Some(CONNECT_TIMEOUT)).build().into();
        let peer = |(name, url): (String, Option<String>)| Self {
            is_own: name == own_name,
            name,
            url: url.map(|url| if url.contains("://") { url } else { format!("http://{url}") }),
            agent: agent.clone(),
            failed: Mutex::default(),
        };
        entries.into_iter().map(peer).collect()
    }

    fn unanswered(&self, cause: impl ToString) -> ApiError {
        ApiError::Unanswered { collector: self.name.clone(), cause: cause.to_string() }
    }

    /// `target` is a path with its query. It blocks.
    pub fn ask(
        &self,
        (method, target): (Method, &str),
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<http::Response<Vec<u8>>, ApiError> {
        let url = self.url.as_ref().ok_or_else(|| self.unanswered("its entry in collectors has no url"))?;
        let mut request =
            http::Request::builder().method(method).uri(format!("{}{target}", url.trim_end_matches('/')));
        for name in [header::AUTHORIZATION, header::CONTENT_TYPE] {
            request = headers.get_all(&name).iter().fold(request, |it, value| it.header(&name, value));
        }
        let request = request.body(&body[..]).map_err(|_| self.unanswered("its url is not usable"))?;
        let timeout = match target {
            SHARE_PATH => SHARE_TIMEOUT,
            _ if target.starts_with("/api/v1/status") => STATUS_TIMEOUT,
            _ => TIMEOUT,
        };
        let request = self.agent.configure_request(request).timeout_global(Some(timeout)).build();
        let answer = self.agent.run(request).and_then(|response| {
            let (head, mut body) = response.into_parts();
            Ok(http::Response::from_parts(head, body.with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?))
        });
        if let Ok(mut failed) = self.failed.lock() {
            *failed = answer.is_err().then(Instant::now);
        }
        match answer.map_err(|error| self.unanswered(error))? {
            answer if answer.status() == StatusCode::UNAUTHORIZED => {
                Err(self.unanswered("it has another token"))
            }
            answer => Ok(answer),
        }
    }

    fn share(&self, request: Bytes, headers: &HeaderMap) -> Result<Response, ApiError> {
        if self.failed.lock().is_ok_and(|failed| failed.is_some_and(|at| at.elapsed() < SKIPPED_FOR)) {
            return Err(self.unanswered("it gave no answer just now"));
        }
        let answer = self.ask((Method::POST, SHARE_PATH), headers, request)?;
        if !answer.status().is_success() {
            return Err(self.unanswered(answer.status()));
        }
        serde_json::from_slice(answer.body()).map_err(|_| self.unanswered("it runs another release"))
    }
}

/// The history of all collectors during one question.
pub struct Gathering<'a> {
    own: Past,
    /// Each with whether it has failed. It is then not asked again.
    peers: Vec<(&'a Peer, bool)>,
    headers: HeaderMap,
}

impl<'a> Gathering<'a> {
    pub fn new(peers: &'a [Peer], mut headers: HeaderMap, own: Past) -> Self {
        headers.insert(header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        Self { own, peers: peers.iter().map(|peer| (peer, false)).collect(), headers }
    }

    /// Asks all at once.
    pub fn ask(&mut self, request: &Request) -> Result<Vec<Response>, IndexError> {
        let (body, headers) = (&Bytes::from(serde_json::to_vec(request).unwrap_or_default()), &self.headers);
        thread::scope(|scope| {
            let start = |&(peer, has_failed): &(&'a Peer, bool)| {
                let ask = move || peer.share(body.clone(), headers);
                (!peer.is_own && !has_failed).then(|| thread::Builder::new().spawn_scoped(scope, ask).ok())?
            };
            let threads = Vec::from_iter(self.peers.iter().map(start));
            let shares = self.peers.iter_mut().zip(threads).map(|((peer, has_failed), thread)| {
                if peer.is_own {
                    return request.ask(&mut self.own);
                }
                let share = thread.and_then(|thread| thread.join().ok()?.ok());
                *has_failed = share.is_none();
                Ok(share.unwrap_or_else(|| request.unanswered()))
            });
            shares.collect()
        })
    }

    /// Has the answer, or the lack of one, say whose share is missing.
    pub fn finish(self, answer: Result<impl Serialize, ApiError>) -> Result<Value, ApiError> {
        let failed = Vec::from_iter(self.peers.iter().filter(|it| it.1).map(|(peer, _)| &*peer.name));
        let note = format!("No answer came from the collector {}.", failed.join(", or from "));
        let mut answer = match answer {
            Err(ApiError::NotFound(what)) if !failed.is_empty() => {
                Err(ApiError::NotFound(format!("{what}. {note}")))
            }
            answer => serde_json::to_value(answer?).map_err(|error| ApiError::Internal(error.to_string())),
        }?;
        if let Some(answer) = answer.as_object_mut().filter(|_| !failed.is_empty()) {
            answer
                .get_mut("notes")
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|it| it.push(note.clone().into()));
            answer.extend([("is_partial".into(), true.into()), ("unanswered".into(), failed.into())]);
        }
        Ok(answer)
    }
}
