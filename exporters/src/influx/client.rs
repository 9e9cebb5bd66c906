//! Writes points to InfluxDB 1, 2 or 3, and finds out which of them it refuses.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use hopscope_model::Timestamp;
use parking_lot::Mutex;

use super::database::{Database, Version};
use super::first_writes::FirstWrites;
use super::reply::{WriteOutcome, interpret};
use crate::InfluxConfig;
use crate::dead_letter::Refusals;

/// Below the 10 MiB that version 3 takes, and the 25 MB at which version 1 may hang up without saying why.
const MAX_BODY: usize = 8 << 20;

/// Setting up the compressor costs more than sending this much.
const MIN_GZIP: usize = 1024;

/// A line with its line end, and its place among those that the caller gave.
type Point<'a> = (usize, &'a str);

pub struct Client {
    pub database: Database,
    gzip: bool,
    /// Forgotten at a failure, since another server may take the address.
    version: Mutex<Option<Version>>,
    first_writes: FirstWrites,
}

impl Client {
    pub fn new(url: &str, config: &InfluxConfig) -> Self {
        let (version, first_writes) = Default::default();
        Self { database: Database::new(url, config), gzip: config.gzip, version, first_writes }
    }

    /// Stores all the lines but those that it returns. After an error, all may be written again.
    pub fn write(&self, lines: &str) -> Result<Refusals, String> {
        let mut points: Vec<_> = lines.split_inclusive('\n').enumerate().collect();
        self.store(self.version()?, &mut points).inspect_err(|_| *self.version.lock() = None)
    }

    /// The same for lines without their line ends.
    pub fn write_each<'a>(&self, lines: impl IntoIterator<Item = &'a String>) -> Result<Refusals, String> {
        self.write(&lines.into_iter().flat_map(|line| [line, "\n"]).collect::<String>())
    }

    pub fn version(&self) -> Result<Version, String> {
        if let Some(version) = *self.version.lock() {
            return Ok(version);
        }
        let version = self.database.version()?;
        // The first write would create the database, with no retention.
        if version == Version::Three
            && self.database.retention.is_some()
            && let Err(cause) = self.database.create(version)?
        {
            tracing::debug!("influx did not create the database: {cause}");
        }
        Ok(*self.version.lock().insert(version))
    }

    /// Versions 1 and 2 do not say which points they refuse, so a refused request is halved until each part
    /// is stored or refused whole. To write a point twice changes nothing.
    fn store(&self, version: Version, points: &mut [Point<'_>]) -> Result<Refusals, String> {
        let is_oversize = points.iter().map(|(_, line)| line.len()).sum::<usize>() > MAX_BODY;
        let outcome = match points {
            [] => WriteOutcome::Stored,
            _ if is_oversize => WriteOutcome::TooLarge,
            _ => self.send(version, &points.iter().map(|(_, line)| *line).collect::<String>())?,
        };
        let all = |reason: &str| points.iter().map(|(at, _)| (*at, reason.to_owned())).collect();
        match outcome {
            WriteOutcome::Stored => return Ok(Refusals::new()),
            WriteOutcome::RefusedLines(lines) => {
                let place = |(line, reason): (usize, String)| match points.get(line) {
                    Some((at, _)) => Ok((*at, reason)),
                    None => Err(reason),
                };
                return lines.into_iter().map(place).collect();
            }
            WriteOutcome::TooLarge if points.len() == 1 => {
                return Ok(all("HTTP 413: a single point is too large"));
            }
            WriteOutcome::TooLarge => {}
            WriteOutcome::Refused { points: count, reason } if count.unwrap_or(1) >= points.len() as u64 => {
                return Ok(all(&reason));
            }
            // Those that share a fault come together, so few halvings part them from the rest.
            WriteOutcome::Refused { reason, .. } if reason.contains("retention") => {
                points.sort_by_cached_key(|(_, line)| time_of(line));
            }
            WriteOutcome::Refused { .. } => {
                points.sort_by_cached_key(|&(_, line)| {
                    (line.split(',').next(), line.matches('=').count(), line)
                });
            }
        }
        let (first, second) = points.split_at_mut(points.len() / 2);
        let (mut refusals, more) = match is_oversize && version == Version::Three {
            // Side by side, they wait for the same flush.
            true => std::thread::scope(|scope| {
                let beside = scope.spawn(|| self.store(version, first));
                let second = self.store(version, second);
                Ok::<_, String>((beside.join().map_err(|_| "a write panicked")??, second?))
            })?,
            false => (self.store(version, first)?, self.store(version, second)?),
        };
        refusals.extend(more);
        Ok(refusals)
    }

    fn send(&self, version: Version, lines: &str) -> Result<WriteOutcome, String> {
        match version {
            Version::Three => self.send_at_once(version, lines),
            _ => self.first_writes.write(time_of(lines), || self.send_at_once(version, lines)),
        }
    }

    fn send_at_once(&self, version: Version, lines: &str) -> Result<WriteOutcome, String> {
        let packed = (self.gzip && lines.len() >= MIN_GZIP).then(|| gzip(lines)).transpose();
        let packed = packed.map_err(|error| format!("cannot compress: {error}"))?;
        let (http, body) = (&self.database.http, packed.as_deref().unwrap_or(lines.as_bytes()));
        let query = [("db", &*self.database.name), ("precision", "nanosecond"), ("accept_partial", "true")];
        let post = || match version {
            // Its `/write` stores nothing of a request with one bad line.
            Version::Three => http.post("/api/v3/write_lp", &query, body, packed.is_some()),
            _ => http.post("/write", &query[..1], body, packed.is_some()),
        };
        let mut reply = post()?;
        if reply.status == 404 {
            let creation = self.database.create(version)?;
            // Another writer may have created it meanwhile.
            reply = post()?;
            if let (404, Err(cause)) = (reply.status, creation) {
                let (absence, said) = (self.database.absence(version), reply.describe());
                return Err(format!("{said}: {absence}, and hopscope could not create it: {cause}"));
            }
        }
        interpret(reply.status, &reply.text)
    }
}

/// That of the last line.
fn time_of(lines: &str) -> Timestamp {
    Timestamp(lines.trim_end().rsplit(' ').next().and_then(|time| time.parse().ok()).unwrap_or(0))
}

fn gzip(text: &str) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(text.len() / 4), Compression::fast());
    encoder.write_all(text.as_bytes())?;
    encoder.finish()
}
