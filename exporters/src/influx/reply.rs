//! What InfluxDB's reply to a write means.

use serde_json::Value;

const MAX_REASON_CHARS: usize = 300;

/// Tell an error in the points from a 400 for the request, such as a proxy's, which is tried again.
const DATA_ERRORS: [&str; 6] = [
    "partial write",
    "unable to parse",
    "parsing failed",
    "line protocol",
    "type conflict",
    "beyond retention",
];

/// These are worded as such errors, but the points are valid: version 3 is at its limit of tables or columns, or
/// version 2 is deleting their shard.
const SERVER_STATES: [&str; 2] = ["would exceed", "is pending deletion"];

/// An outcome that trying again would not change.
#[derive(Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    Stored,
    /// `points` is how many at least, if the server said.
    Refused {
        points: Option<u64>,
        reason: String,
    },
    /// All but these lines are stored. They count from 0.
    RefusedLines(Vec<(usize, String)>),
    TooLarge,
}

/// An error is worth trying again.
pub fn interpret(status: u16, reply: &str) -> Result<WriteOutcome, String> {
    let says_any = |phrases: &[&str]| phrases.iter().any(|phrase| reply.contains(phrase));
    match status {
        204 => Ok(WriteOutcome::Stored),
        // With a body it is some other web server's page, and nothing was stored.
        200 if reply.trim().is_empty() => Ok(WriteOutcome::Stored),
        413 => Ok(WriteOutcome::TooLarge),
        400 | 422 if says_any(&DATA_ERRORS) && !says_any(&SERVER_STATES) => {
            Ok(refused_lines(status, reply).map(WriteOutcome::RefusedLines).unwrap_or_else(|| {
                WriteOutcome::Refused { points: points_refused(reply), reason: describe(status, reply) }
            }))
        }
        401 => Err(format!(
            "{}; check influx.token, or influx.username and influx.password",
            describe(status, reply)
        )),
        _ => Err(describe(status, reply)),
    }
}

/// Only version 3 lists them.
fn refused_lines(status: u16, reply: &str) -> Option<Vec<(usize, String)>> {
    let json: Value = serde_json::from_str(reply).ok()?;
    let line = |fault: &Value| {
        let number = usize::try_from(fault["line_number"].as_u64()?).ok()?;
        Some((number.checked_sub(1)?, with_status(status, fault["error_message"].as_str()?)))
    };
    json["data"].as_array().filter(|faults| !faults.is_empty())?.iter().map(line).collect()
}

/// A partial write lists the lines that did not parse, and counts those dropped later.
fn points_refused(reply: &str) -> Option<u64> {
    let (_, count) = reply.rsplit_once("dropped=")?;
    let dropped: u64 = count.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    Some(dropped.saturating_add(reply.matches("unable to parse '").count() as u64))
        .filter(|points| *points > 0)
}

pub fn describe(status: u16, reply: &str) -> String {
    let json = serde_json::from_str::<Value>(reply).unwrap_or_default();
    let faults = json["data"].as_array().map_or(std::slice::from_ref(&json["data"]), Vec::as_slice);
    let mut causes = faults.iter().filter_map(|fault| fault["error_message"].as_str());
    let holds_up = |cause: &&str| SERVER_STATES.iter().any(|state| cause.contains(state));
    let cause = causes.clone().find(holds_up).or_else(|| causes.next());
    let general = [&json["error"], &json["message"], &json["results"][0]["error"]];
    with_status(status, cause.or(general.into_iter().find_map(Value::as_str)).unwrap_or(reply))
}

fn with_status(status: u16, message: &str) -> String {
    let printable =
        message.trim().chars().take(MAX_REASON_CHARS).map(|c| if c.is_control() { ' ' } else { c });
    format!("HTTP {status} {}", printable.collect::<String>()).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_in_the_points_gives_them_up() {
        let refused = |status, reply| match interpret(status, reply) {
            Ok(WriteOutcome::Refused { points, .. }) => points,
            other => panic!("{other:?}"),
        };
        assert_eq!(refused(422, r#"{"message":"partial write: field type conflict dropped=12"}"#), Some(12));
        assert_eq!(
            refused(400, "partial write: unable to parse 'a'\nunable to parse 'b' dropped=0"),
            Some(2)
        );
        assert_eq!(refused(400, r#"{"error":"partial write of line protocol occurred"}"#), None);
        assert!(interpret(400, "Client sent an HTTP request to an HTTPS server.").is_err());
        assert!(interpret(200, "<html>Please log in</html>").is_err());
        assert_eq!(interpret(403, r#"{"error":"no\nentry"}"#), Err("HTTP 403 no entry".into()));
    }
}
