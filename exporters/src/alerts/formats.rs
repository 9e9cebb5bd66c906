//! The JSON that a webhook, Alertmanager and Slack get.

use hopscope_model::Timestamp;
use serde_json::{Value, json};

use super::alert::{Notice, Status};

/// A section takes 3,000 characters, and an escape makes five of one.
const SLACK_CHARS: usize = 2900;

pub fn webhook(Notice { status, id, time, incidents, subject, .. }: &Notice, collector: &str) -> Value {
    json!({"status": status, "id": id, "time": time, "collector": collector, "incidents": incidents, "incident": subject})
}

/// A firing alert has no end, so that Alertmanager's `resolve_timeout` applies. An end that was given once could not
/// be brought forward to another time in the future.
pub fn alertmanager(notice: &Notice, collector: &str, ends: Timestamp) -> Value {
    let mut alert = json!({
        "labels": notice.labels,
        "annotations": {"summary": notice.sentence(), "link": notice.subject.link},
        "startsAt": notice.subject.time.min(notice.time).min(ends),
        "generatorURL": notice.subject.link,
    });
    alert["labels"]["collector"] = collector.into();
    if notice.status != Status::Firing {
        alert["endsAt"] = json!(ends);
    }
    alert
}

/// These three begin Slack's links and mentions.
fn slack_text(text: &str) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.chars().take(SLACK_CHARS).collect()
}

/// Names are only in plain text, since Slack's markup has no escape for `*`, `_` or a backtick.
pub fn slack(notice: &Notice, collector: &str) -> Value {
    let (headline, sentence) = (notice.headline(), notice.sentence());
    let plain = |text: &str| json!({"type": "plain_text", "text": slack_text(text), "emoji": false});
    let link = format!("<{}|Open in hopscope>", slack_text(&notice.subject.link));
    json!({
        "text": slack_text(&format!("{headline}: {sentence}")),
        "mrkdwn": false,
        "unfurl_links": false,
        "blocks": [
            {"type": "header", "text": plain(&headline)},
            {"type": "section", "text": plain(&sentence)},
            {"type": "context", "elements": [
                {"type": "mrkdwn", "text": link, "verbatim": true},
                plain(&format!("alert {} of {collector}", notice.id)),
            ]},
        ],
    })
}
