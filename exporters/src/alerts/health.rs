//! What is wrong with hopscope itself, from one reading of its ledger to the next.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use hopscope_explain::{Place, place_in_words};
use hopscope_model::ledger::{Ledger, Loss};
use hopscope_model::{Severity, Span, Timestamp};
use serde::{Deserialize, Serialize};

use super::alert::{Author, FAILING_SINK, FAILING_STORAGE, SILENT_SWITCH, Subject, TELEMETRY_LOSS};
use super::book::Condition;
use super::config::AlertsConfig;

/// A switch that is silent for longer has been taken out of use.
const LONGEST_SILENCE: Span = Span::from_secs(7 * 86_400);
const MAX_SENDERS: usize = 16_384;
/// A longer time between two readings was a stop or a stall of hopscope, and says nothing of the switches.
const LONGEST_STEP: Span = Span::from_secs(2);
/// Fewer are never heavy loss, whatever their share.
const LEAST_LOSS: u64 = 100;
const STORES: [&str; 3] = ["journal", "index", "stats_store"];
const PAGE: &str = "pipeline";

pub struct Reading {
    pub time: Timestamp,
    pub ledger: Ledger,
    /// Since the reading before.
    pub losses: Vec<Loss>,
    /// A sentence for each store that cannot be written.
    pub faults: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Sender {
    node_id: Option<u32>,
    #[serde(skip)]
    last_seen: Option<Timestamp>,
    /// How long it has reported, up to twice `patience`, less `patience` for each long pause. So one that reports only
    /// now and then, as for drops, is not missed, and one that fails again soon after it came back is.
    steady: Span,
    silent: Span,
    /// It fell silent while others went on.
    is_alone: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Health {
    senders: BTreeMap<IpAddr, Sender>,
    /// The reports received so far, and the losses, of the readings within `patience`.
    #[serde(skip)]
    recent: VecDeque<(Timestamp, u64, Vec<Loss>)>,
    /// The senders of the last reading for which there was no room.
    #[serde(skip)]
    pub unwatched: u64,
}

impl Health {
    /// `receivers` are those of the alerts that are failing, each with its error.
    pub fn check(
        &mut self,
        Reading { time, ledger, losses, faults }: Reading,
        receivers: Vec<(String, String)>,
        config: &AlertsConfig,
        author: &Author,
    ) -> Vec<Condition> {
        let step = self.recent.back().map_or(Span(0), |(last, ..)| time.since(*last).min(LONGEST_STEP));
        self.recent.retain(|(then, ..)| then.distance_to(time) <= config.patience);
        self.recent.push_back((time, ledger.statement().reports_received, losses));
        self.follow_senders(&ledger, time, step, config.patience);

        let mut found = Vec::from_iter(
            self.silent(config.patience, author).into_iter().map(|(key, it)| (key, it, Span(0))),
        );
        let mut add = |kind, severity, name: &str, summary, delay| {
            found.push((format!("{kind}/{name}"), author.subject(kind, severity, PAGE, summary), delay));
        };
        let mut lost = BTreeMap::<_, u64>::new();
        for Loss { stage, cause, count } in self.recent.iter().flat_map(|(.., losses)| losses) {
            let sum = lost.entry((stage.as_str(), *cause)).or_default();
            *sum = sum.saturating_add(*count);
        }
        let (mut worst, patience) = (None, config.patience);
        for ((stage, cause), count) in lost {
            let summary =
                format!("hopscope lost data in the last {patience}: {stage} {cause} rose by {count}");
            if ledger.sinks.contains_key(stage) {
                add(FAILING_SINK, Severity::Warning, stage, summary, Span(0));
            } else if STORES.contains(&stage) {
                // The stores share a disk, and so an alert.
                add(FAILING_STORAGE, Severity::Critical, "", summary, Span(0));
            } else {
                // One loss can show in several counts, so they are not added up.
                worst = worst.max(Some((count, stage, cause)));
            }
        }
        let received = self
            .recent
            .back()
            .zip(self.recent.front())
            .map_or(0, |(last, first)| last.1.saturating_sub(first.1));
        if let Some((count @ LEAST_LOSS.., stage, cause)) = worst {
            // What never arrived is not among the reports received.
            let all = if cause == "reports_lost_upstream" || cause.starts_with("datagrams") {
                received.saturating_add(count)
            } else {
                received.max(count)
            };
            let percent = 100.0 * count as f64 / all as f64;
            if percent >= config.loss_percent.into() {
                let summary = format!(
                    "hopscope lost {percent:.0}% of the telemetry in the last {patience}: {stage} {cause} rose by {count}"
                );
                add(TELEMETRY_LOSS, Severity::Warning, "", summary, Span(0));
            }
        }
        let sinks = ledger.sinks.iter().filter_map(|(name, sink)| Some((name.clone(), sink.error.clone()?)));
        for (name, error) in sinks.chain(receivers) {
            add(
                FAILING_SINK,
                Severity::Warning,
                &name,
                format!("hopscope cannot deliver to {name}: {error}"),
                patience,
            );
        }
        for fault in faults {
            add(FAILING_STORAGE, Severity::Critical, "", format!("In hopscope, {fault}"), patience);
        }
        let condition = |(key, subject, delay)| Condition {
            to: config.route(&subject, author.inventory),
            key,
            subject,
            delay,
        };
        found.into_iter().map(condition).collect()
    }

    fn follow_senders(&mut self, ledger: &Ledger, now: Timestamp, step: Span, patience: Span) {
        self.unwatched = 0;
        self.senders.values_mut().for_each(|sender| sender.silent.0 += step.0);
        for (address, line) in ledger.senders.iter().filter_map(|line| Some((line.address?, line))) {
            // A reporter elsewhere remembers senders that it heard long before this collector started.
            let is_recent = line.last_seen.distance_to(now) < patience;
            if is_recent && self.senders.len() < MAX_SENDERS {
                self.senders.entry(address).or_default();
            }
            let Some(sender) = self.senders.get_mut(&address) else {
                self.unwatched += u64::from(is_recent);
                continue;
            };
            sender.node_id = line.node_id.or(sender.node_id);
            if sender.last_seen.replace(line.last_seen).map_or(is_recent, |before| before != line.last_seen) {
                let has_paused = sender.silent.0 > step.0.max(patience.0 / 2);
                sender.steady = Span(match has_paused {
                    true => sender.steady.0.saturating_sub(patience.0),
                    false => patience.times(2).0.min(sender.steady.0 + sender.silent.0),
                });
                (sender.silent, sender.is_alone) = (Span(0), false);
            }
        }
        self.senders
            .retain(|_, it| it.silent < if it.steady >= patience { LONGEST_SILENCE } else { patience });
    }

    /// Switches that fall silent together, with none left that reports, are one alert.
    fn silent(&mut self, patience: Span, author: &Author) -> Vec<(String, Subject)> {
        let mut steady = Vec::from_iter(self.senders.iter_mut().filter(|(_, it)| it.steady >= patience));
        let together = Vec::from_iter(steady.iter().filter(|(_, it)| !it.is_alone).map(|(_, it)| it.silent));
        let are_all_gone = together.len() > 1 && together.iter().all(|silent| silent.times(2) > patience);
        let mut found = Vec::new();
        if are_all_gone && together.iter().any(|silent| *silent >= patience) {
            let summary =
                format!("All {} switches that reported steadily have stopped reporting", together.len());
            found.push((
                SILENT_SWITCH.into(),
                author.subject(SILENT_SWITCH, Severity::Critical, PAGE, summary),
            ));
        }
        // When they come back, they get a moment to do so one after the other.
        let is_returning = |it: &Sender| it.silent.0 > patience.0 + LONGEST_STEP.0 && !it.is_alone;
        if !are_all_gone {
            steady.iter_mut().filter(|(_, it)| is_returning(it)).for_each(|(_, it)| it.silent = Span(0));
        }
        for (address, sender) in
            steady.into_iter().filter(|(_, it)| it.silent >= patience && (it.is_alone || !are_all_gone))
        {
            sender.is_alone = true;
            let node = sender.node_id.or_else(|| {
                author
                    .inventory
                    .find_node(&address.to_string())
                    .ok()
                    .filter(|node| hopscope_model::Names::node(author.inventory, *node).is_some())
            });
            let place = node.map(|node_id| Place { node_id, ..Place::default() });
            let name = place.map_or("A switch".into(), |place| place_in_words(place, author.inventory));
            let summary = format!("{name} has sent no report from {address} for {}", sender.silent.rounded());
            let subject = author.subject(SILENT_SWITCH, Severity::Warning, PAGE, summary);
            found.push((
                format!("{SILENT_SWITCH}/{address}"),
                place.into_iter().fold(subject, |it, place| author.place(it, place)),
            ));
        }
        found
    }
}
