//! The decisions, on a clock of whole seconds.

use std::collections::BTreeMap;

use hopscope_explain::{Incident, IncidentId, Memory, Place, whole_incidents};
use hopscope_inventory::Inventory;
use hopscope_model::ledger::{Ledger, SenderLedger};
use hopscope_model::{Body, Event, FlowKey, IncidentKind, LinkKey, Reason, Severity, Span, Timestamp};
use serde_json::{Value, from_value, json};

use super::alert::{Author, Channel, Notice, Status};
use super::book::{Book, Source};
use super::health::{Health, Reading};
use super::outbox::Outbox;
use super::receiver::Receiver;
use super::{AlertsConfig, syslog};

fn at(second: u64) -> Timestamp {
    Timestamp(1_767_607_200_000_000_000) + Span::from_secs(second)
}

struct Rig {
    book: Book,
    health: Health,
    config: AlertsConfig,
    inventory: Inventory,
    template: Incident,
    now: u64,
    sent: Vec<(u64, Channel, Notice)>,
}

impl Rig {
    fn new(mut config: Value) -> Self {
        config["webhook"] = "http://127.0.0.1:1".into();
        let flow = FlowKey::v4([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), 17, 1, 2);
        let body =
            Body::Drop { flow, link: LinkKey::new(1, Some(1)), queue_id: 0, code: 71, name: "full".into() };
        let event = Event::new(0, at(0), Reason::Dropped, body);
        let id = IncidentId(event.id.digest);
        let template = whole_incidents(&mut Memory::of(&[event]), [id], &()).unwrap().remove(0);
        let (health, inventory, sent) = Default::default();
        let mut book = Book::default();
        book.begin(at(0));
        Self { book, health, config: from_value(config).unwrap(), inventory, template, now: 0, sent }
    }

    /// Drops that are over now.
    fn incident(&self, id: u64, node_id: u32, severity: Severity) -> Incident {
        let (place, time) = (Place { node_id, ..self.template.place }, at(self.now));
        Incident { id: IncidentId(id), place, severity, time, end: Some(time), ..self.template.clone() }
    }

    fn observe(&mut self, changed: &[Incident], became: &[(u64, Option<Incident>)]) {
        let asked = self.book.to_look_up(Some(changed));
        let became = Vec::from_iter(became.iter().map(|(id, it)| (IncidentId(*id), it.clone())));
        assert!(changed.is_empty() || became.iter().all(|(id, _)| asked.contains(id)));
        let author = Author { inventory: &self.inventory, console_url: "", now: at(self.now) };
        self.book.observe(changed, &became, &self.config, &author);
    }

    /// With a restart before each second.
    fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.book = from_value(json!(self.book)).unwrap();
            self.now += 1;
            let author = Author { inventory: &self.inventory, console_url: "", now: at(self.now) };
            let notices = self.book.decide(&self.config, &author);
            self.sent.extend(notices.into_iter().map(|(channel, notice)| (self.now, channel, notice)));
        }
    }

    fn hear(&mut self, nodes: &[u8], seconds: u64) {
        for _ in 0..seconds {
            let time = at(self.now);
            let line = |node: &u8| SenderLedger {
                address: Some([192, 0, 2, *node].into()),
                node_id: Some((*node).into()),
                reports_received: 1,
                reports_lost_upstream: 0,
                rejected: BTreeMap::new(),
                last_seen: time,
            };
            let ledger = Ledger { senders: nodes.iter().map(line).collect(), ..Ledger::default() };
            let author = Author { inventory: &self.inventory, console_url: "", now: time };
            let reading = Reading { time, ledger, losses: Vec::new(), faults: Vec::new() };
            let conditions = self.health.check(reading, Vec::new(), &self.config, &author);
            self.book.report(Source::Health, conditions, &self.config, &author);
            self.pass(1);
        }
    }

    /// What the channel got since the last call.
    fn told(&mut self, channel: Channel) -> Vec<String> {
        let own = self.sent.extract_if(.., |it| it.1 == channel);
        own.map(|(second, _, notice)| format!("{second} {}", notice.headline())).collect()
    }
}

#[test]
fn a_lagging_record_does_not_make_congestion_that_goes_on_less_severe() {
    let mut rig = Rig::new(json!({}));
    for severity in [Severity::Warning, Severity::Info] {
        let (kind, over) = (IncidentKind::Congestion, rig.incident(1, 1, severity));
        rig.observe(&[Incident { kind, end: None, duration: None, ..over }], &[]);
    }
    rig.pass(1);
    let severities = Vec::from_iter(rig.sent.iter().map(|(.., notice)| notice.subject.severity));
    assert_eq!(severities, [Severity::Warning]);
}

#[test]
fn bursts_at_one_port_are_one_alert_and_a_relapse_is_held_longer() {
    let mut rig = Rig::new(json!({}));
    for id in 0..20 {
        rig.observe(&[rig.incident(id, 1, Severity::Warning)], &[]);
        rig.pass(5);
    }
    // Microbursts meet no rule, and do not keep it open.
    for id in 20..30 {
        rig.observe(&[rig.incident(id, 1, Severity::Info)], &[]);
        rig.pass(5);
    }
    assert_eq!(rig.sent[1].2.incidents, 20);
    assert_eq!(rig.told(Channel::Webhook), ["1 FIRING warning drops", "125 RESOLVED warning drops"]);
    rig.observe(&[rig.incident(30, 1, Severity::Warning)], &[]);
    rig.pass(400);
    assert_eq!(rig.told(Channel::Webhook), ["151 FIRING warning drops", "450 RESOLVED warning drops"]);
}

#[test]
fn an_alert_follows_its_incident_into_another_and_ends_if_it_is_withdrawn() {
    let mut rig = Rig::new(json!({}));
    let drops = Incident { duration: None, ..rig.incident(1, 1, Severity::Warning) };
    rig.observe(std::slice::from_ref(&drops), &[]);
    rig.pass(3);
    let link = rig.incident(2, 9, Severity::Warning);
    let link = Incident {
        kind: IncidentKind::Reroute,
        far_end: Some(drops.place),
        end: None,
        duration: None,
        ..link
    };
    rig.observe(std::slice::from_ref(&link), &[(1, Some(link.clone()))]);
    rig.pass(97);
    assert_eq!(rig.book.to_look_up(None), [link.id]);
    rig.observe(&[], &[(2, None)]);
    rig.pass(40);
    assert_eq!(rig.sent[0].2.id, rig.sent[1].2.id);
    assert_eq!(rig.told(Channel::Webhook), ["1 FIRING warning drops", "130 RESOLVED warning reroute"]);
}

#[test]
fn a_worse_alert_reaches_further_receivers_and_changes_alertmanagers_labels() {
    let rules = json!([{"to": "webhook, alertmanager"}, {"severity": "critical", "to": "slack"}]);
    let mut rig = Rig::new(json!({"alertmanager": "x", "slack": "x", "rules": rules}));
    for severity in [Severity::Warning, Severity::Critical] {
        rig.observe(&[rig.incident(1, 1, severity)], &[]);
        rig.pass(5);
    }
    let labelled = rig.sent.iter().filter(|it| it.1 == Channel::Alertmanager);
    assert_eq!(
        Vec::from_iter(labelled.map(|(.., it)| (it.status, it.labels["severity"].as_str()))),
        [(Status::Firing, "warning"), (Status::Replaced, "warning"), (Status::Firing, "critical")]
    );
    assert_eq!(rig.told(Channel::Webhook), ["1 FIRING warning drops"]);
    assert_eq!(rig.told(Channel::Slack), ["6 FIRING critical drops"]);
}

#[test]
fn only_what_outlasts_a_silence_fires() {
    let mut rig = Rig::new(json!({}));
    rig.book.silences.push(from_value(json!({"name": "work", "until": at(10), "kind": "drops"})).unwrap());
    let lasting = Incident { end: None, duration: None, ..rig.incident(2, 2, Severity::Critical) };
    rig.observe(&[rig.incident(1, 1, Severity::Warning), lasting], &[]);
    rig.pass(60);
    assert_eq!(rig.told(Channel::Webhook), ["10 FIRING critical drops"]);
}

#[test]
fn short_incidents_that_go_on_after_a_silence_fire() {
    let mut rig = Rig::new(json!({}));
    rig.book.silences.push(from_value(json!({"name": "work", "until": at(12)})).unwrap());
    for id in 0..5 {
        rig.observe(&[rig.incident(id, 1, Severity::Warning)], &[]);
        rig.pass(5);
    }
    assert_eq!(rig.told(Channel::Webhook), ["16 FIRING warning drops"]);
}

#[test]
fn a_rebuilt_index_pages_for_nothing_again() {
    let (mut rig, mut all) = (Rig::new(json!({})), Vec::new());
    for id in 0..10 {
        all.push(rig.incident(id, id as u32 % 3, Severity::Warning));
        rig.observe(&all[id as usize..], &[]);
        rig.pass(400);
    }
    assert_eq!(rig.told(Channel::Webhook).len(), 20);
    rig.observe(&[Incident { end: None, duration: None, ..all[1].clone() }], &[]);
    rig.observe(&all, &[]);
    rig.pass(60);
    assert_eq!(rig.told(Channel::Webhook), [""; 0]);
}

#[test]
fn a_flood_past_the_open_alerts_is_summed_up_and_hides_no_critical_alert() {
    let mut rig = Rig::new(json!({"rate_period": "2s", "resolve_after": "0s"}));
    let mut flood = Vec::from_iter((0..10_050).map(|id| rig.incident(id, id as u32, Severity::Warning)));
    flood[9000].severity = Severity::Critical;
    rig.observe(&flood, &[]);
    rig.pass(4);
    let summed = rig.sent.iter().filter(|it| it.2.status == Status::Firing);
    let summed =
        summed.filter_map(|it| it.2.subject.details.get("held_back")?["drops"].as_u64()).sum::<u64>();
    assert_eq!(summed, 10_050 - 11);
    assert!(rig.told(Channel::Webhook).contains(&"1 FIRING critical drops".into()));
}

#[test]
fn whatever_happens_each_alert_fires_once_within_the_rate_and_is_resolved() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(json!({"rate_limit": 2, "rate_period": "10s", "resolve_after": "2s"}));
        for _ in 0..150 {
            let id = random.u64(..40);
            let mut incident = rig.incident(id, id as u32 % 12, Severity::ALL[random.usize(..3)]);
            incident.duration = random.bool().then_some(0);
            match random.u8(..10) {
                0 => rig.observe(&[], &[(random.u64(..40), Some(incident))]),
                1 => rig.observe(&[], &[(id, None)]),
                _ => rig.observe(&[incident], &[]),
            }
            rig.pass(random.u64(..2));
        }
        rig.observe(&[], &Vec::from_iter((0..40).map(|id| (id, None))));
        rig.pass(60);
        assert!(rig.book.list().is_empty(), "seed {seed}");
        let (mut is_firing, mut fired) = (BTreeMap::new(), Vec::new());
        for (second, _, Notice { status, id, subject, .. }) in &rig.sent {
            let was_firing = is_firing.insert(id, *status == Status::Firing);
            assert_eq!(was_firing, (*status != Status::Firing).then_some(true), "seed {seed}: {id}");
            fired.extend(
                (*status == Status::Firing && subject.kind == "drops").then_some((subject.severity, *second)),
            );
        }
        fired.sort_unstable();
        assert!(fired.len() > 10 && !is_firing.values().any(|it| *it), "seed {seed}");
        assert!(fired.windows(3).all(|it| it[0].0 != it[2].0 || it[2].1 - it[0].1 >= 10), "seed {seed}");
    }
}

#[test]
fn only_steady_senders_are_missed_and_all_of_them_are_one_alert() {
    let mut rig = Rig::new(json!({}));
    // The third reports a burst of drops, and the second stops.
    rig.hear(&[1, 2, 3], 20);
    rig.hear(&[1, 2, 4], 180);
    rig.hear(&[1, 4], 100);
    assert_eq!(rig.sent[0].2.subject.node_id, Some(2));
    // It comes back for a moment only.
    rig.hear(&[1, 2, 4], 1);
    rig.hear(&[1, 4], 99);
    assert_eq!(
        rig.told(Channel::Webhook),
        [
            "260 FIRING warning silent_switch",
            "330 RESOLVED warning silent_switch",
            "361 FIRING warning silent_switch"
        ]
    );
    rig.hear(&[], 100);
    rig.hear(&[1], 3);
    rig.hear(&[1, 4], 100);
    assert_eq!(
        rig.told(Channel::Webhook),
        ["460 FIRING critical silent_switch", "530 RESOLVED critical silent_switch"]
    );
}

#[test]
fn a_long_sentence_is_cut_for_syslog_and_a_long_outage_keeps_the_newest() {
    let mut rig = Rig::new(json!({}));
    rig.observe(&[Incident { summary: "é\n".repeat(2000), ..rig.incident(1, 1, Severity::Warning) }], &[]);
    rig.pass(1);
    let notice = std::sync::Arc::new(rig.sent.remove(0).2);
    for limit in 1178..1181 {
        let message = syslog::message(&notice, limit);
        assert!(message.starts_with("<28>1 2026-01-05T10:00:01.000000Z ") && message.ends_with(&notice.id));
        assert!((limit - 1..=limit).contains(&message.len()) && !message.contains('\n'));
    }
    let outbox = Outbox::new(Receiver::all(&rig.config).unwrap().remove(0), Vec::new());
    (0..10_005).for_each(|position| outbox.push(position, notice.clone()));
    assert_eq!((outbox.waiting()[0].0, outbox.standing().lost), (5, 5));
}

#[test]
fn senders_past_the_limit_are_counted_as_unwatched() {
    let (mut health, inventory, time) = (Health::default(), Inventory::default(), at(0));
    let line = |number: u32| SenderLedger {
        address: Some(number.to_be_bytes().into()),
        node_id: None,
        reports_received: 1,
        reports_lost_upstream: 0,
        rejected: BTreeMap::new(),
        last_seen: time,
    };
    let ledger = Ledger { senders: (0..16_384 + 5).map(line).collect(), ..Ledger::default() };
    let reading = Reading { time, ledger, losses: Vec::new(), faults: Vec::new() };
    let author = Author { inventory: &inventory, console_url: "", now: time };
    health.check(reading, Vec::new(), &AlertsConfig::default(), &author);
    assert_eq!(health.unwatched, 5);
}
