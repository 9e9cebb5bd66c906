//! The open alerts, and what to tell whom of them. It does no I/O and reads no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use hopscope_explain::{Incident, IncidentId};
use hopscope_model::ledger::AlertsLedger;
use hopscope_model::{IncidentKind, Severity, Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::alert::{Author, Channel, HELD_BACK, Labels, Notice, Status, Subject};
use super::config::AlertsConfig;
use super::silence::Silence;

/// Further alerts about the network only count in a summary.
const MAX_OPEN: usize = 10_000;
/// An incident's first records may yet be merged or withdrawn, and say little.
const SETTLE: Span = Span::from_secs(1);
/// How far an incident may end before one that was written earlier. What ends before that is a rebuilt index's past.
const DISORDER: Span = Span::from_secs(600);
/// An alert that returns within this many `resolve_after` stays open for as many.
const RELAPSE: u64 = 10;
/// Of an alert's incidents that are over, this many are remembered, since another may yet take them in.
const OVER_KEPT: usize = 8;

/// Something that is wrong for as long as it is reported.
pub struct Condition {
    pub key: String,
    pub subject: Subject,
    /// It fires once it has held for this long.
    pub delay: Span,
    pub to: Vec<Channel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Each with whether it is over.
    Incidents(Vec<(IncidentId, bool)>),
    Health,
    Objective,
    HeldBack {
        alerts: BTreeSet<String>,
        kinds: BTreeMap<String, u64>,
        worst: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Progress {
    Wanted,
    /// It gets another chance if it becomes worse than this.
    HeldBack(Severity),
    Sent(Severity),
}

#[derive(Serialize, Deserialize)]
struct Open {
    id: String,
    subject: Subject,
    source: Source,
    incidents: u64,
    opened: Timestamp,
    delay: Span,
    /// Since when its cause has been gone, and how long it must be.
    quiet_since: Option<Timestamp>,
    hold: Span,
    is_silenced: bool,
    to: BTreeMap<Channel, Progress>,
    labels: Labels,
}

/// An alert that has not been resolved.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Alert")]
pub struct Listed {
    id: String,
    state: State,
    /// The receivers that it has fired for.
    sent_to: Vec<Channel>,
    incident: Subject,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum State {
    /// It has not lasted long enough to fire.
    Pending,
    Firing,
    Silenced,
    /// The limit on rate put it into a summary.
    HeldBack,
}

impl Open {
    fn notice(&self, status: Status, now: Timestamp) -> Notice {
        let mut subject = self.subject.clone();
        subject.end = subject.end.or(self.quiet_since.filter(|_| status == Status::Resolved));
        Notice {
            status,
            id: self.id.clone(),
            time: now,
            incidents: self.incidents,
            subject,
            labels: self.labels.clone(),
        }
    }

    fn sent_to(&self) -> impl Iterator<Item = Channel> {
        self.to.iter().filter(|(_, it)| matches!(it, Progress::Sent(_))).map(|(channel, _)| *channel)
    }

    fn is_untold(&self) -> bool {
        self.to.values().all(|progress| *progress == Progress::Wanted)
    }

    fn want(&mut self, channels: &[Channel]) {
        channels.iter().for_each(|channel| _ = self.to.entry(*channel).or_insert(Progress::Wanted));
    }

    fn members(&self) -> &[(IncidentId, bool)] {
        if let Source::Incidents(members) = &self.source { members } else { &[] }
    }

    /// Drops `former`, and takes `latest` in its place or as one more.
    fn revise(&mut self, former: IncidentId, latest: Option<(&Incident, Subject)>, now: Timestamp) {
        let Source::Incidents(members) = &mut self.source else { return };
        let (latest_id, before) = (latest.as_ref().map(|(incident, _)| incident.id), members.len());
        members.retain(|(id, _)| *id != former && Some(*id) != latest_id);
        self.incidents = self.incidents.saturating_sub((before - members.len()) as u64);
        if let Some((incident, subject)) = latest {
            members.push((incident.id, incident.duration.is_some()));
            self.incidents += 1;
            let is_shown = self.subject.id == former.to_string() || self.subject.id == subject.id;
            // The stored record of congestion that goes on lags behind what the collector has said of it.
            let is_stale = incident.kind == IncidentKind::Congestion
                && incident.end.is_none()
                && self.subject.id == subject.id
                && subject.severity < self.subject.severity;
            if (is_shown && !is_stale) || subject.severity > self.subject.severity {
                self.subject = subject;
            }
        }
        if members.iter().filter(|(_, is_over)| *is_over).count() > OVER_KEPT {
            members.iter().position(|(_, is_over)| *is_over).map(|oldest| members.remove(oldest));
        }
        self.quiet_since = members.iter().all(|(_, is_over)| *is_over).then_some(now);
    }
}

/// Incidents with the same key are one alert while that is open.
fn key_of(Incident { kind, place, host, .. }: &Incident) -> String {
    let family = match kind {
        IncidentKind::Drops => IncidentKind::Congestion,
        IncidentKind::Flapping => IncidentKind::Reroute,
        kind => *kind,
    };
    let (port, host) = (place.egress_port.map(|it| it.to_string()), host.map(|it| it.to_string()));
    format!("{}/{}/{}/{}", family.name(), place.node_id, port.unwrap_or_default(), host.unwrap_or_default())
}

#[derive(Default, Serialize, Deserialize)]
pub struct Book {
    /// When alerts were last turned on.
    began: Timestamp,
    /// Incidents that ended before this are the past, and page nobody.
    floor: Timestamp,
    open: BTreeMap<String, Open>,
    /// When the alert of each key was last resolved.
    resolved: BTreeMap<String, Timestamp>,
    /// The alerts that count towards the limit on rate.
    sent_lately: Vec<(Channel, Severity, Timestamp)>,
    pub silences: Vec<Silence>,
    #[serde(skip)]
    pub counts: AlertsLedger,
}

impl Book {
    /// What is over by `now` opens no alert.
    pub fn begin(&mut self, now: Timestamp) {
        (self.began, self.floor) = (now, now);
    }

    /// The incidents of open alerts that one of `changed` may have taken in. With `None`, all that go on.
    pub fn to_look_up(&self, changed: Option<&[Incident]>) -> Vec<IncidentId> {
        let members = || self.open.values().flat_map(|open| open.members().iter().map(move |it| (open, it)));
        let Some(changed) = changed else {
            return members().filter(|(_, (_, is_over))| !is_over).map(|(_, (id, _))| *id).collect();
        };
        let known: HashSet<_> = members().map(|(_, (id, _))| *id).collect();
        let new = changed.iter().filter(|incident| !known.contains(&incident.id));
        let places = new.flat_map(|it| {
            [it.place].into_iter().chain(it.far_end).chain(it.backed_up.iter().chain(&it.far_ends).copied())
        });
        let nodes: HashSet<_> = places.map(|place| Some(place.node_id)).collect();
        members().filter(|(open, _)| nodes.contains(&open.subject.node_id)).map(|(_, (id, _))| *id).collect()
    }

    /// `looked_up` is what became of the IDs of [`Self::to_look_up`], read after `changed`.
    pub fn observe(
        &mut self,
        changed: &[Incident],
        looked_up: &[(IncidentId, Option<Incident>)],
        config: &AlertsConfig,
        author: &Author,
    ) {
        let mut keys: HashMap<IncidentId, String> = HashMap::new();
        for (key, open) in &self.open {
            keys.extend(open.members().iter().map(|(id, _)| (*id, key.clone())));
        }
        let mut fresher = HashSet::new();
        for (former, latest) in looked_up {
            let Some((key, open)) =
                keys.remove(former).and_then(|key| self.open.get_mut(&key).map(|it| (key, it)))
            else {
                continue;
            };
            fresher.insert(*former);
            // If another alert has the incident that took it in, that one speaks for both.
            let latest = latest.as_ref().filter(|it| keys.get(&it.id).is_none_or(|other| *other == key));
            let is_settled =
                latest.is_some_and(|it| it.duration.is_some() && open.members().contains(&(it.id, true)));
            let (latest, quiet_since) = (latest.map(|it| (it, author.of_incident(it))), open.quiet_since);
            if let Some((incident, subject)) = &latest {
                open.want(&config.route(subject, author.inventory));
                keys.insert(incident.id, key.clone());
            }
            open.revise(*former, latest, author.now);
            // A second look at what was over does not put off its end.
            open.quiet_since = quiet_since.filter(|_| is_settled).or(open.quiet_since);
            if open.members().is_empty() && open.is_untold() {
                self.open.remove(&key);
            }
        }
        for incident in changed.iter().filter(|incident| !fresher.contains(&incident.id)) {
            let (last, known) = (incident.end.unwrap_or(incident.time), keys.get(&incident.id));
            let key = known.cloned().unwrap_or_else(|| key_of(incident));
            let was_told =
                self.resolved.get(&key).zip(incident.end).is_some_and(|(resolved, end)| end <= *resolved);
            let is_past = incident.end.map_or(incident.time < self.began, |end| end < self.floor);
            if known.is_none() && (is_past || was_told) {
                continue;
            }
            // An index that is being rebuilt shows old congestion as going on, for a moment.
            if is_past && self.open.get(&key).is_some_and(|open| open.is_untold() && open.incidents == 1) {
                self.open.remove(&key);
                continue;
            }
            self.floor = self.floor.max(last.min(author.now) - DISORDER);
            let subject = author.of_incident(incident);
            let to = config.route(&subject, author.inventory);
            if known.is_some() || !to.is_empty() {
                let outlasts_silence =
                    known.is_none() && !self.silences.iter().any(|it| it.covers(&subject, author.inventory));
                let condition = Condition { key: key.clone(), subject: subject.clone(), delay: SETTLE, to };
                if let Some(open) = self.admit(condition, Source::Incidents(Vec::new()), config, author) {
                    open.is_silenced &= !outlasts_silence;
                    open.revise(incident.id, Some((incident, subject)), author.now);
                    keys.insert(incident.id, key);
                }
            }
        }
    }

    /// All that `source` finds wrong now. Its other alerts begin to end.
    pub fn report(
        &mut self,
        source: Source,
        conditions: Vec<Condition>,
        config: &AlertsConfig,
        author: &Author,
    ) {
        let holding: HashSet<_> = conditions.iter().map(|condition| condition.key.clone()).collect();
        self.open.retain(|key, open| {
            let has_cleared = open.source == source && !holding.contains(key);
            open.quiet_since = open.quiet_since.or(has_cleared.then_some(author.now));
            !(has_cleared && open.is_untold())
        });
        for condition in conditions.into_iter().filter(|condition| !condition.to.is_empty()) {
            let subject = condition.subject.clone();
            if let Some(open) = self.admit(condition, source.clone(), config, author) {
                open.subject = Subject { id: open.subject.id.clone(), time: open.subject.time, ..subject };
                open.quiet_since = None;
            }
        }
    }

    /// The alert of that key, which is opened if there is none and there is room.
    fn admit(
        &mut self,
        Condition { key, subject, delay, to }: Condition,
        source: Source,
        config: &AlertsConfig,
        author: &Author,
    ) -> Option<&mut Open> {
        let is_exempt = matches!(source, Source::Health | Source::HeldBack { .. });
        if self.open.len() >= MAX_OPEN && !is_exempt && !self.open.contains_key(&key) {
            if !self.silences.iter().any(|silence| silence.covers(&subject, author.inventory)) {
                to.iter().for_each(|channel| self.hold_back(*channel, &subject.id, &subject, config, author));
            }
            return None;
        }
        let long = config.resolve_after.times(RELAPSE);
        let is_relapse = self.resolved.get(&key).is_some_and(|time| time.distance_to(author.now) < long);
        let open = self.open.entry(key).or_insert_with_key(|key| Open {
            id: author.id_of(key),
            subject,
            source,
            incidents: 0,
            opened: author.now,
            delay,
            quiet_since: None,
            hold: if is_relapse { long } else { config.resolve_after },
            is_silenced: false,
            to: BTreeMap::new(),
            labels: Labels::new(),
        });
        open.want(&to);
        Some(open)
    }

    /// Counts an alert in the summary that the channel will get next.
    fn hold_back(
        &mut self,
        channel: Channel,
        id: &str,
        held: &Subject,
        config: &AlertsConfig,
        author: &Author,
    ) {
        let prefix = format!("{HELD_BACK}/{}/", channel.name());
        let summaries = self.open.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        let gathering = summaries.filter(|(_, open)| open.is_untold()).map(|(key, _)| key.clone()).next();
        let key = gathering.unwrap_or_else(|| format!("{prefix}{}", author.now));
        let subject = author.subject(HELD_BACK, held.severity, "incidents", key.clone());
        let source =
            Source::HeldBack { alerts: BTreeSet::new(), kinds: BTreeMap::new(), worst: held.summary.clone() };
        let condition = Condition { key, subject, delay: config.rate_period, to: vec![channel] };
        let Some(Open { subject, source: Source::HeldBack { alerts, kinds, worst }, .. }) =
            self.admit(condition, source, config, author)
        else {
            return;
        };
        if held.severity > subject.severity {
            (subject.severity, *worst) = (held.severity, held.summary.clone());
        }
        let is_new = alerts.len() >= MAX_OPEN || alerts.insert(id.to_owned());
        *kinds.entry(held.kind.clone()).or_default() += u64::from(is_new);
        let (count, parts) =
            (kinds.values().sum::<u64>(), kinds.iter().map(|(kind, count)| format!("{count} {kind}")));
        subject.summary = format!(
            "The limit on rate held back {count} more alert{} ({}). The worst: {worst}",
            if count == 1 { "" } else { "s" },
            Vec::from_iter(parts).join(", ")
        );
        subject.details.insert("held_back".into(), serde_json::json!(kinds));
        self.counts.held_back += u64::from(is_new);
    }

    /// What is to be sent now.
    pub fn decide(&mut self, config: &AlertsConfig, author: &Author) -> Vec<(Channel, Notice)> {
        let (now, mut notices, mut held) = (author.now, Vec::new(), Vec::new());
        self.forget(config, now);
        let ids: HashSet<String> = self.open.values().map(|open| open.id.clone()).collect();
        let mut ripe = Vec::from_iter(
            self.open.values_mut().filter(|it| it.opened.distance_to(now) >= it.delay || !it.is_untold()),
        );
        ripe.sort_by_key(|open| open.opened);
        for open in ripe {
            let (severity, is_summary) =
                (open.subject.severity, matches!(open.source, Source::HeldBack { .. }));
            if let Source::HeldBack { alerts, .. } = &open.source {
                let has_ended = !alerts.iter().any(|id| ids.contains(id));
                (open.quiet_since, open.hold) = (has_ended.then_some(now), Span(0));
            }
            let is_due = |channel: Channel, progress: Progress| match progress {
                Progress::Wanted => true,
                Progress::HeldBack(then) => severity > then,
                // It routes by severity, which is a label. The others have been told.
                Progress::Sent(then) => channel == Channel::Alertmanager && severity > then,
            };
            let due =
                Vec::from_iter(open.to.clone().into_iter().filter(|(channel, it)| is_due(*channel, *it)));
            if due.is_empty() {
                continue;
            }
            // What ended under a silence stays silent.
            let is_silenced = open.is_silenced && open.quiet_since.is_some()
                || self.silences.iter().any(|silence| silence.covers(&open.subject, author.inventory));
            self.counts.silenced += u64::from(is_silenced && !open.is_silenced);
            open.is_silenced = is_silenced;
            for (channel, progress) in due.into_iter().filter(|_| !is_silenced) {
                let lately = self.sent_lately.iter().filter(|it| (it.0, it.1) == (channel, severity));
                if matches!(progress, Progress::Sent(_)) {
                    notices.push((channel, open.notice(Status::Replaced, now)));
                } else if !is_summary && lately.count() >= config.rate_limit {
                    held.push((channel, open.id.clone(), open.subject.clone()));
                    open.to.insert(channel, Progress::HeldBack(severity));
                    continue;
                } else {
                    self.sent_lately.extend((!is_summary).then_some((channel, severity, now)));
                    self.counts.fired += u64::from(open.sent_to().next().is_none());
                }
                if channel == Channel::Alertmanager {
                    open.labels = open.subject.alertmanager_labels(&open.id);
                }
                open.to.insert(channel, Progress::Sent(severity));
                notices.push((channel, open.notice(Status::Firing, now)));
            }
        }
        held.iter().for_each(|(channel, id, subject)| self.hold_back(*channel, id, subject, config, author));

        let has_ended = |open: &Open| {
            open.quiet_since.is_some_and(|since| since.distance_to(now) >= open.hold)
                && (open.is_silenced || !open.is_untold() || open.to.is_empty())
        };
        for (key, open) in self.open.extract_if(.., |_, open| has_ended(open)) {
            notices.extend(open.sent_to().map(|channel| (channel, open.notice(Status::Resolved, now))));
            self.resolved.insert(key, now);
        }
        self.counts.open = self.open.len() as u64;
        notices
    }

    fn forget(&mut self, config: &AlertsConfig, now: Timestamp) {
        // After the clock has stepped back, new incidents must not pass for old ones.
        (self.began, self.floor) = (self.began.min(now), self.floor.min(now));
        let horizon = self.floor.min(now - config.resolve_after.times(RELAPSE));
        self.resolved.retain(|_, time| (horizon..=now).contains(time));
        while self.resolved.len() > MAX_OPEN {
            self.resolved.pop_first();
        }
        self.silences.retain(|silence| silence.until > now);
        self.sent_lately.retain(|(.., time)| time.distance_to(now) < config.rate_period);
    }

    /// Nothing waits for a receiver that is no longer set. What it has been told, it is not told again if it comes back.
    pub fn keep_only(&mut self, channels: &[Channel]) {
        for open in self.open.values_mut() {
            open.to.retain(|channel, it| channels.contains(channel) || matches!(it, Progress::Sent(_)));
        }
    }

    pub fn firing_for(&self, channel: Channel, now: Timestamp) -> Vec<Notice> {
        let firing = self.open.values().filter(|open| open.sent_to().any(|it| it == channel));
        firing.map(|open| open.notice(Status::Firing, now)).collect()
    }

    /// The newest first.
    pub fn list(&self) -> Vec<Listed> {
        let mut open = Vec::from_iter(self.open.values());
        open.sort_by_key(|open| std::cmp::Reverse(open.opened));
        let listed = |open: &Open| {
            let sent_to = Vec::from_iter(open.sent_to());
            let state = match () {
                _ if !sent_to.is_empty() => State::Firing,
                _ if !open.is_untold() => State::HeldBack,
                _ if open.is_silenced => State::Silenced,
                _ => State::Pending,
            };
            Listed { id: open.id.clone(), state, sent_to, incident: open.subject.clone() }
        };
        open.into_iter().map(listed).collect()
    }
}
